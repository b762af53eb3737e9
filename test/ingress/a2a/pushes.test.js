import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import t from 'tap';
import { curlAgent, reply, show } from '../../agents/support.js';
import { ADMIN_TOKEN } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import {
  BINDINGS,
  gistOf,
  message,
  messageV03,
  rpc,
  stockClient,
  stockClientV03,
} from './support.js';

// Most of these wait out a back-off.
t.jobs = 16;

/** A server with many endpoints. `answer` gives the status for a post, or with it a Retry-After. */
async function startReceiver(t) {
  const paths = new Map();
  const receiver = createServer(async (request, response) => {
    const { posts, answer } = paths.get(request.url);
    const post = { headers: request.headers, body: await json(request), atMs: performance.now() };
    const [status, retryAfter] = [answer(post.body, posts.length)].flat();
    posts.push({ ...post, status });
    response.writeHead(status, retryAfter && { 'retry-after': retryAfter }).end();
  }).listen(0, '127.0.0.1');
  await once(receiver, 'listening');
  t.teardown(() => receiver.close().closeAllConnections());
  const address = `127.0.0.1:${receiver.address().port}`;

  function endpoint(answer = () => 200) {
    const path = `/${paths.size}`;
    const posts = [];
    paths.set(path, { posts, answer });
    const seen = () => posts.map(({ body, status }) => `${gistOf(body)} ${status}`);
    const untilEnd = () => eventually(() => seen().includes('COMPLETED 200')).then(seen);
    return { url: `http://${address}${path}`, posts, untilEnd };
  }

  return { address, endpoint };
}

const { address, endpoint } = await startReceiver(t);
const options = { workers: 1, security: { gate: { egressAllow: [address] } } };
const { api } = await startMesh(t, options);
await curlAgent(api, 'a');
const client = await stockClient(api, 'a');

/** Resolves to a new task's id. */
async function start(taskPushNotificationConfig, sender = client) {
  const configuration = { returnImmediately: true, taskPushNotificationConfig };
  return (await sender.send(message('x'), configuration)).id;
}

async function finish(taskid, mesh = api) {
  await reply(mesh, { taskid, taskepoch: 1 }, 'working');
  await reply(mesh, { taskid, taskepoch: 1 }, 'completed', 'answer');
}

t.test('each event is posted, in order, with the token and the credentials', async (t) => {
  const { url, posts, untilEnd } = endpoint();
  const authentication = { scheme: 'Basic', credentials: 'c2VjcmV0' };
  const id = await start({ url, token: 'tok', authentication });
  const texts = Array.from({ length: 20 }, (_, index) => String(index));
  const updates = texts.map((text) => ({
    artifact: { artifactId: 'a', parts: [{ text }] },
    append: true,
  }));
  await reply(api, { taskid: id, taskepoch: 1 }, undefined, undefined, { updates });
  await finish(id);
  t.strictSame(
    await untilEnd(),
    [...texts, 'WORKING', 'answer', 'COMPLETED'].map((gist) => `${gist} 200`),
  );
  t.has(posts.at(-1), {
    headers: {
      'content-type': 'application/a2a+json',
      'x-a2a-notification-token': 'tok',
      authorization: 'Basic c2VjcmV0',
    },
    body: { statusUpdate: { taskId: id } },
  });
});

for (const binding of BINDINGS) {
  t.test(`${binding}: receivers are added, listed and deleted`, async (t) => {
    const client = await stockClient(api, 'a', binding);
    const [kept, deleted] = [endpoint(), endpoint()];
    const taskId = await start();
    const config = await client.addPush({ taskId, url: kept.url, token: 't' });
    t.strictSame(await client.addPush({ taskId, url: kept.url, token: 't' }), config);
    t.strictSame(await client.getPush({ taskId, id: config.id }), config);
    const other = await client.addPush({ taskId, id: 'z/:z', url: deleted.url });
    t.strictSame(await client.listPushes({ taskId }), { configs: [config, other] });

    await client.deletePush(other);
    await client.deletePush(other);
    await t.rejects(client.getPush(other), { name: 'TaskNotFoundError' });
    await t.rejects(client.addPush({ taskId: 'none', url: kept.url }), {
      name: 'TaskNotFoundError',
    });
    await finish(taskId);
    t.strictSame([(await kept.untilEnd()).length, deleted.posts], [3, []]);
  });
}

t.test('the list of receivers has pages', async (t) => {
  const taskId = await start();
  for (const id of 'bca') await client.addPush({ taskId, id, url: endpoint().url });
  const first = await client.listPushes({ taskId, pageSize: 2 });
  const second = await client.listPushes({ taskId, pageToken: first.nextPageToken });
  const idsOf = ({ configs }) => configs.map(({ id }) => id).join('');
  t.strictSame([idsOf(first), idsOf(second), second.nextPageToken], ['ab', 'c', undefined]);
});

t.test('a failed post is repeated after a pause, and no other with it', async (t) => {
  const { url, posts, untilEnd } = endpoint((_, index) => ({ 0: 503, 3: 500 })[index] ?? 200);
  await finish(await start({ url }));
  t.strictSame(await untilEnd(), [
    ...['WORKING 503', 'WORKING 200', 'answer 200'],
    ...['COMPLETED 500', 'COMPLETED 200'],
  ]);
  t.ok(posts[1].atMs - posts[0].atMs > 900);
});

const pushesOf = async (taskId, mesh = api) => (await show(mesh, taskId)).pushNotifications;

t.test('an event that is too large six times is dropped, and the end still comes', async (t) => {
  const { url, untilEnd } = endpoint(({ artifactUpdate }) => (artifactUpdate ? [413, '1'] : 200));
  const taskId = await start({ url });
  await finish(taskId);
  t.strictSame(await untilEnd(), ['WORKING 200', ...Array(6).fill('answer 413'), 'COMPLETED 200']);
  t.match(await pushesOf(taskId), [{ dropped: 1, error: /413/ }]);
});

t.test('no other failure drops an event', async (t) => {
  const statuses = [500, 500, 401, 404, 400, 500, 500];
  const { url, untilEnd } = endpoint((_, index) => [statuses[index] ?? 200, '1']);
  const taskId = await start({ url, id: 'p' });
  await finish(taskId);
  const [report] = await eventually(async () => {
    const reports = await pushesOf(taskId);
    return reports[0].error && reports;
  });
  t.match(report, { id: 'p', pending: 2, dropped: 0, error: /answered/ });
  t.strictSame((await untilEnd()).slice(statuses.length), [
    'WORKING 200',
    'answer 200',
    'COMPLETED 200',
  ]);
});

for (const [limit, ms, cause] of [
  ['pushRetryMs', 1000, /500/],
  ['retentionMs', 300, /retentionMs/],
]) {
  t.test(`what ${limit} drops is logged and counted`, async (t) => {
    const own = await startMesh(t, { ...options, runtime: { tasks: { [limit]: ms } } });
    await curlAgent(own.api, 'a');
    const taskId = await start({ url: endpoint(() => 500).url }, await stockClient(own.api, 'a'));
    await finish(taskId, own.api);
    const line = await eventually(() => own.logs.find(({ msg }) => /are dropped/.test(msg)));
    t.match(line, { level: 40, taskId, updates: 2, reason: cause, url: `http://${address}/…` });
    const metrics = () => own.api.as(ADMIN_TOKEN).request('GET', '/metrics');
    await eventually(async () =>
      /^actormesh_dropped_pushes_total.* 2$/m.test((await metrics()).text),
    );
  });
}

t.test('410 deletes the receiver', async (t) => {
  const { url, posts } = endpoint(() => 410);
  const taskId = await start({ url });
  await finish(taskId);
  await eventually(async () => !(await client.listPushes({ taskId })).configs);
  t.equal(posts.length, 1);
});

t.test('after a restart, the posts go on without any request', async (t) => {
  let isUp = false;
  const { url, posts, untilEnd } = endpoint((_, index) => (index === 0 || isUp ? 200 : 503));
  const first = await startMesh(t, options);
  await curlAgent(first.api, 'a');
  await finish(await start({ url }, await stockClient(first.api, 'a')), first.api);
  await eventually(() => posts.length >= 2);
  await first.server.close();
  isUp = true;
  await startMesh(t, { ...options, data: first.data });
  t.strictSame(
    (await untilEnd()).filter((post) => post.endsWith('200')),
    ['WORKING 200', 'answer 200', 'COMPLETED 200'],
  );
});

t.test('a receiver that the guard does not allow is refused, and so is a bad header', async (t) => {
  const guarded = await startMesh(t, { workers: 1 });
  await curlAgent(guarded.api, 'a');
  const caller = await stockClient(guarded.api, 'a');
  const { url } = endpoint();
  await t.rejects(start({ url }, caller), /egressAllow/);
  const taskId = await start(undefined, caller);
  await t.rejects(caller.addPush({ taskId, url }), /egressAllow/);
  t.equal((await caller.list({})).totalSize, 1, 'the refused send made no task');

  await t.rejects(start({ url, token: 'a\r\nb: c' }), /token/);
  await t.rejects(start({ url, authentication: { scheme: 'two words' } }), /scheme/);
  const full = await start();
  for (const id of '0123456789') await client.addPush({ taskId: full, id, url });
  await t.rejects(client.addPush({ taskId: full, url }), /at most 10/);
});

t.test('the guard is asked again at each post', async (t) => {
  const { url, posts } = endpoint();
  const allowing = await startMesh(t, options);
  await curlAgent(allowing.api, 'a');
  const taskId = await start({ url }, await stockClient(allowing.api, 'a'));
  await allowing.server.close();
  const witness = await startReceiver(t);
  const security = { gate: { egressAllow: [witness.address] } };
  const strict = await startMesh(t, { workers: 1, data: allowing.data, security });
  const allowed = witness.endpoint();
  await (await stockClient(strict.api, 'a')).addPush({ taskId, url: allowed.url });
  await finish(taskId, strict.api);
  await allowed.untilEnd();
  t.strictSame(posts, []);
});

t.test('a receiver of 0.3 gets the whole task in that form', async (t) => {
  const { url, posts } = endpoint();
  const old = await stockClientV03(api, 'a');
  const authentication = { schemes: ['Bearer'], credentials: 'c' };
  const { id } = await old.sendMessage({
    message: messageV03('x'),
    configuration: { blocking: false, pushNotificationConfig: { url, token: 't', authentication } },
  });
  const config = await old.getTaskPushNotificationConfig({ id });
  t.has(config, { taskId: id, pushNotificationConfig: { url, token: 't', authentication } });
  const other = { taskId: id, pushNotificationConfig: { id: 'other', url } };
  t.strictSame(await old.setTaskPushNotificationConfig(other), other);
  const params = { id, pushNotificationConfigId: 'other' };
  await old.deleteTaskPushNotificationConfig(params);
  t.strictSame(await old.listTaskPushNotificationConfig({ id }), [config]);
  const gone = await rpc(api, 'a', 'tasks/pushNotificationConfig/get', params);
  t.equal(gone.body.error.code, -32001);

  const updates = [{ artifact: { artifactId: 'null', parts: [{ data: null }] } }];
  await reply(api, { taskid: id, taskepoch: 1 }, undefined, undefined, { updates });
  await finish(id);
  await eventually(() => posts.length === 3);
  t.strictSame(
    posts.map(({ body }) => `${body.kind} ${body.status.state}`),
    ['task submitted', 'task working', 'task completed'],
  );
  t.strictSame(posts[2].body, await old.getTask({ id }));
  t.has(posts[2].headers, { 'content-type': 'application/json', authorization: 'Bearer c' });
});
