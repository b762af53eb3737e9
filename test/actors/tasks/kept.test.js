import t from 'tap';
import { curlAgent, inboxOf, reply, send, show, wait } from '../../agents/support.js';
import { scratchFile } from '../../cli/support.js';
import { folderWithAgents, OLD_TASKS } from '../../compat/owners.js';
import { startEndpoint } from '../../delivery/webhook/endpoint.js';
import { gistOf, message, stockClient } from '../../ingress/a2a/support.js';
import { chunksOf, textsOf } from '../../ingress/eventmesh/session-support.js';
import { PRINCIPALS } from '../../security/gate/support.js';
import { clockAhead } from '../../support/clock.js';
import { startMesh } from '../../support/mesh.js';
import { spawnMesh } from '../../support/process.js';
import { eventually } from '../../support/wait.js';

// The default time limits remove nothing that its reader has yet to get.

const DAY_MS = 86_400_000;
const security = { gate: { egressAllow: ['127.0.0.1'] } };

t.test('eight days on', async (t) => {
  const { api: before, server, data } = await startMesh(t, { security });
  const statusOf = async (api, id) => (await api.request('GET', `/a2a/tasks/${id}`)).status;
  const agent = await curlAgent(before, 'a');
  const answered = async (id, state = 'completed') => {
    await reply(before, await agent.next(), state, 'answer');
    return id;
  };
  const unread = await answered(await send(before, 'a'));
  await before.admin('GET', `/tasks/${unread}`);
  const forgotten = await answered(await send(before, 'a'));
  const read = await answered(await send(before, 'a'));
  await show(before, read);
  const asking = await answered(await send(before, 'a'), 'input-required');

  const receiver = await startEndpoint(t, () => 500);
  const taskPushNotificationConfig = { url: receiver.url };
  const client = await stockClient(before, 'a');
  const sent = await client.send(message('x'), {
    returnImmediately: true,
    taskPushNotificationConfig,
  });
  await show(before, await answered(sent.id));

  await curlAgent(before, 'away');
  const [waiting, limited] = [
    await send(before, 'away'),
    await send(before, 'away', 'x', { deadlineMs: DAY_MS }),
  ];
  await curlAgent(before, 'emptied');
  const lost = await send(before, 'emptied');
  await eventually(
    async () =>
      (await before.admin('GET', `/topics/${encodeURIComponent(inboxOf('emptied'))}`)).events > 0,
  );
  await before.admin('DELETE', `/topics/${encodeURIComponent(inboxOf('emptied'))}`);

  for (const id of ['heard', 'unheard'])
    await before.ok('POST', `/session/publish/${id}`, { chunk: id, done: true });
  await chunksOf(before, 'GET', '/session/subscribe/heard');
  await server.close();

  receiver.answer = () => 200;
  receiver.requests.length = 0;
  const args = ['--config', scratchFile('mesh.json', JSON.stringify({ security }))];
  const later = await spawnMesh(t, { data, args, nodeArgs: clockAhead(8 * DAY_MS) });
  const { api } = later;

  t.has(await show(api, unread), { output: 'answer' }, 'an answer waits for its caller');
  t.equal(await statusOf(api, read), 404);
  t.has(await show(api, asking), { state: 'FAILED', error: 'the deadline has passed' });
  t.strictSame(
    (await receiver.received(2)).slice(-2).map(({ body }) => gistOf(JSON.parse(body))),
    ['answer', 'COMPLETED'],
    'a push notification waits for its receiver',
  );

  t.has(await show(api, limited), { state: 'FAILED' }, 'a deadline that was chosen is hard');
  t.has(await show(api, waiting), { state: 'SUBMITTED' }, 'a task waits for its agent');
  t.has(await api.ok('GET', '/a2a/agent-card?agent=away'), { openTasks: 1 });
  const [{ event }] = await api.receive('away', 1);
  await reply(api, event, 'completed', 'at last');
  t.has(await wait(api, waiting), { output: 'at last' });
  t.has(await api.receive('emptied', 1), [{ event: { taskid: lost } }], 'a lost dispatch returns');

  t.strictSame(textsOf(await chunksOf(api, 'GET', '/session/subscribe/unheard')), ['unheard']);
  t.equal((await api.request('POST', '/session/close/heard')).status, 404);

  await later.kill();
  const last = await spawnMesh(t, { data, args, nodeArgs: clockAhead(31 * DAY_MS) });
  t.equal(
    await statusOf(last.api, forgotten),
    404,
    'a result that nobody asks for goes in the end',
  );
});

t.test('what release 0.1.0 stored, eight days on', async (t) => {
  const { writtenAtMs, pushed, waiting, limited } = OLD_TASKS;
  const config = JSON.stringify({ security: { gate: { principals: PRINCIPALS } } });
  const { api } = await spawnMesh(t, {
    data: folderWithAgents(),
    args: ['--config', scratchFile('mesh.json', config)],
    nodeArgs: clockAhead(writtenAtMs + 8 * DAY_MS - Date.now()),
  });
  const shop = api.as('shop-secret');
  t.has(await show(shop, pushed), {
    output: 'answer',
    pushNotifications: [{ id: 'p', pending: 1, dropped: 0 }],
  });
  t.has(await show(shop, waiting), { state: 'SUBMITTED', taskEpoch: 1 });
  t.has(await show(shop, limited), { state: 'FAILED' });
  t.strictSame(textsOf(await chunksOf(shop, 'GET', '/session/subscribe/unheard')), ['old']);
  t.match(await shop.ok('GET', '/a2a/agent-card?agent=far'), { outage: /its token has expired/ });
});
