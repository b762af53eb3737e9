import { Webhook } from 'standardwebhooks';
import t from 'tap';
import { deferred } from '../../../../dist/src/lib/async.js';
import { startEndpoint } from '../../../delivery/webhook/endpoint.js';
import { startGated, statusOf } from '../../../security/gate/support.js';
import { event } from '../../../support/api.js';
import { startMesh } from '../../../support/mesh.js';
import { eventually } from '../../../support/wait.js';
import { attemptsOf, plain, scene } from '../support.js';

const egressAllow = ['127.0.0.1'];
const { api, logs } = await startMesh(t, { security: { gate: { egressAllow } } });
const secretOf = (bytes, fill = 7) => `whsec_${Buffer.alloc(bytes, fill).toString('base64')}`;
const SECRET = secretOf(24);
const unsubscribe = (clientId) => api.ok('POST', '/events/unsubscribe', { clientId });

const WAYS_OUT = {
  unsubscribing: async (clientId) => (await unsubscribe(clientId)).removed,
  'being rejected': (clientId) => api.admin('POST', `/client/reject?clientId=${clientId}`),
};

for (const [way, leave] of Object.entries(WAYS_OUT)) {
  t.test(`${way} ends the requests, and the group keeps what is unsettled`, async (t) => {
    const endpoint = await startEndpoint(t, () => deferred().promise);
    const webhook = { url: endpoint.url, maxConcurrency: 1 };
    const s = await scene(api, { webhook, maxAttempts: 1 });
    await s.publish(plain('open', 'waiting'));
    await endpoint.received(1);
    endpoint.answer = () => 204;
    t.ok(await leave(s.name));
    await s.publish(event('later'));
    t.has(await s.admin('GET'), { webhook: null, backlog: 3, inFlight: 0, deadLettered: 0 });
    t.strictSame(endpoint.ids(), ['open']);

    await api.subscribe(s.name, s.name, { webhook });
    await s.reported({ backlog: 0 });
    t.strictSame(endpoint.ids(), ['open', 'open', 'waiting', 'later']);
    await s.admin('DELETE');
  });
}

t.test('a webhook ends with the last member that subscribed with it', async (t) => {
  const endpoint = await startEndpoint(t);
  const hooked = { group: 'g', webhook: { url: endpoint.url } };
  const id = await api.subscribe('one', 'shared', hooked);
  await api.subscribe('two', 'shared', hooked);
  for (const clientId of ['visitor', 'poller', 'two'])
    await api.subscribe(clientId, 'shared', { group: 'g' });
  await unsubscribe('visitor');
  await unsubscribe('one');
  await api.publish('shared', event('posted'));
  await endpoint.received(1);
  await eventually(async () => (await api.admin('GET', `/subscriptions/${id}`)).backlog === 0);

  await unsubscribe('two');
  await api.publish('shared', event('polled'));
  t.strictSame(attemptsOf(await api.receive('poller', 1)), ['polled#1']);
  t.strictSame(endpoint.ids(), ['posted']);
});

t.test("an operator's webhook ends with the group's last member", async (t) => {
  const s = await scene(api);
  await s.join('other');
  await s.admin('PUT', '', { webhook: { url: (await startEndpoint(t)).url } });
  await unsubscribe(s.name);
  t.ok((await s.admin('GET')).webhook);
  await unsubscribe('other');
  t.equal((await s.admin('GET')).webhook, null);
});

t.test('a new endpoint starts at latest, unless it is told otherwise', async (t) => {
  const [fresh, told] = [await startEndpoint(t), await startEndpoint(t)];
  await api.admin('PUT', '/topics/past', { partitions: 1 });
  await api.publish('past', event('before', { partitionkey: 'k' }));
  await api.subscribe('fresh', 'past', { webhook: { url: fresh.url } });
  await api.subscribe('told', 'past', { webhook: { url: told.url }, from: 'earliest' });
  await api.publish('past', event('after', { partitionkey: 'k' }));
  await Promise.all([fresh.received(1), told.received(2)]);
  t.strictSame([fresh.ids(), told.ids()], [['after'], ['before', 'after']]);
});

const WAYS_TO_CHANGE = {
  'an operator': (s, webhook) => s.admin('PUT', '', { webhook }),
  'its owner': (s, webhook) => api.subscribe(s.name, s.name, { webhook, update: true }),
};

for (const [who, change] of Object.entries(WAYS_TO_CHANGE)) {
  t.test(`secrets that ${who} omits are kept, and headers for the same origin`, async (t) => {
    const [first, second] = [await startEndpoint(t), await startEndpoint(t)];
    const headers = { 'x-api-key': 'hunter2' };
    const s = await scene(api, {
      webhook: { url: first.url, secrets: [SECRET], headers, timeoutMs: 9000 },
    });
    let count = 0;
    const sentAfter = async (webhook, endpoint) => {
      await change(s, webhook);
      await s.publish(event(++count));
      await s.reported({ backlog: 0 });
      const request = endpoint.requests.at(-1);
      t.equal(request.id, String(count));
      const isSigned = 'webhook-signature' in request.headers;
      if (isSigned) new Webhook(SECRET).verify(request.body, request.headers);
      return [isSigned, request.headers['x-api-key']];
    };
    t.strictSame(await sentAfter({ url: `${first.url}/moved` }, first), [true, 'hunter2']);
    t.strictSame(await sentAfter({ url: second.url }, second), [true, undefined]);
    t.strictSame(await sentAfter({ url: second.url, headers, secrets: [] }, second), [
      false,
      'hunter2',
    ]);
    t.strictSame(await sentAfter({ url: second.url, headers: {} }, second), [false, undefined]);
    t.equal((await s.admin('GET')).webhook.timeoutMs, 9000);
  });
}

t.test('another principal inherits neither secrets nor headers', async (t) => {
  const { shop, billing, operator } = await startGated(t, { egressAllow });
  const { url } = await startEndpoint(t);
  const webhook = { url, secrets: [SECRET], headers: { 'x-api-key': 'hunter2' } };
  const id = await shop.subscribe('own', 't', { group: 'g', webhook });
  const shown = async () =>
    (await operator.ok('GET', `/admin/subscriptions/${id}?tenant=acme`)).webhook;
  const take = (webhook, update = true) =>
    statusOf(billing.subscribe('other', 't', { group: 'g', webhook, update }));

  t.equal(await take({ url }, false), 409);
  t.equal(await take({ url: `${url}/mine` }), 403, 'nor does it unsign them by a slip');
  t.equal(await take({ url: (await shown()).url, secrets: [] }), 400);
  t.has(await shown(), { secretCount: 1 });
  t.equal(await take({ url: `${url}/mine`, secrets: [] }), 200);
  t.match(await shown(), { secretCount: 0, headerNames: { length: 0 } });
});

t.test('a new secret has at least 24 bytes', async (t) => {
  const { url } = await startEndpoint(t);
  const short = { url, secrets: [SECRET, secretOf(23)] };
  const refusal = { status: 400, message: /webhook\.secrets\[1\] must decode to at least 24/ };
  await t.rejects(api.subscribe('short', 'short', { webhook: short }), refusal);
  const s = await scene(api, { webhook: { url, secrets: [SECRET] } });
  await t.rejects(s.admin('PUT', '', { webhook: short }), refusal);
});

t.test("nothing shows a URL's path or query, and what is shown stands for it", async (t) => {
  const endpoint = await startEndpoint(t, () => 500);
  const webhook = { url: `${endpoint.url}/hush?key=hush` };
  const s = await scene(api, { webhook, maxAttempts: 1 });
  const { url } = (await s.admin('GET')).webhook;
  t.equal(url, `${new URL(endpoint.url).origin}/…`);
  await s.admin('PUT', '', { webhook: { url, timeoutMs: 9000 } });
  await api.subscribe(s.name, s.name, { webhook });

  await s.publish(event('dies'));
  const answers = [await s.dead(1)];
  await endpoint.down();
  await s.publish(event('waits'));
  answers.push(await s.reported({ paused: true }));
  const differing = { clientId: s.name, topic: s.name, webhook: { url: `${webhook.url}2` } };
  const conflict = await api.request('POST', '/events/subscribe', differing);
  t.equal(conflict.status, 409);
  for (const path of ['/subscriptions', '/overview', '/clients'])
    answers.push(await api.admin('GET', path));
  t.notMatch(JSON.stringify([answers, conflict.text, logs]), /hush|\/hook/);
  await s.admin('DELETE');
});
