import t from 'tap';
import { attemptsOf, HOUR_MS, idsOf, plain, scene } from '../actors/topics/support.js';
import { curlAgent, reply, send, show } from '../agents/support.js';
import { scratchFile } from '../cli/support.js';
import { startEndpoint } from '../delivery/webhook/endpoint.js';
import { event } from '../support/api.js';
import { clockAhead, settableClock } from '../support/clock.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';

t.jobs = 3;

// Actors leave memory at once, so that what they have stored and the wake index must do the work.
const config = {
  runtime: { passivateAfterMs: 20 },
  security: { gate: { egressAllow: ['127.0.0.1'] } },
};
const args = ['--config', scratchFile('mesh.json', JSON.stringify(config))];

const register = (api, expiresInMs) =>
  api.admin('POST', '/connector-workers/register', { id: 'w', expiresInMs });
const workersOf = async (api) => (await api.admin('GET', '/connector-workers')).map(({ id }) => id);

/** Resolves to a receiver that has refused a task's push notification once, and takes the next. */
async function failedPush(t, api) {
  const receiver = await startEndpoint(t, () => (receiver.requests.length > 1 ? 200 : 500));
  const agent = await curlAgent(api, 'pushing');
  const message = { messageId: 'm', role: 'ROLE_USER', parts: [{ text: 'x' }] };
  const taskPushNotificationConfig = { url: receiver.url };
  const params = {
    message,
    configuration: { returnImmediately: true, taskPushNotificationConfig },
  };
  const call = { jsonrpc: '2.0', id: 1, method: 'SendMessage', params };
  await api.ok('POST', '/a2a/agents/pushing', call, { headers: { 'a2a-version': '1.0' } });
  const dispatch = await agent.next();
  await reply(api, dispatch, 'completed');
  await eventually(async () => (await show(api, dispatch.taskid)).pushNotifications[0].error);
  return receiver;
}

/** Resolves to an agent that has a task's lease, and does nothing with it. */
async function idleAgent(api, leaseMs, fields) {
  const agent = await curlAgent(api, 'idle', { mesh: { leaseMs } });
  const id = await send(api, 'idle', 'x', fields);
  await agent.next();
  return { agent, id };
}

t.test('nothing freezes when the clock is set back an hour', async (t) => {
  const { nodeArgs, setAhead } = settableClock();
  const { api } = await spawnMesh(t, { args, nodeArgs });
  const [leased, nacked, empty] = await Promise.all([
    scene(api, { ackTimeoutMs: 1000, backoffMs: 0 }),
    scene(api),
    scene(api),
  ]);
  await Promise.all([leased.publish(plain('a')), nacked.publish(plain('b'))]);
  await api.admin('PUT', '/ratelimit', { topic: 'limited', capacity: 1, rate: 1 });
  const [receiver, { agent, id }] = await Promise.all([failedPush(t, api), idleAgent(api, 1000)]);
  const polled = api.poll(empty.name, { timeoutMs: 1000 });
  await Promise.all([
    leased.take(),
    nacked.take().then((entries) => api.nack(entries, { delayMs: 1000 })),
    api.publish('limited', event(1)),
    register(api, 1000),
  ]);
  setAhead(-HOUR_MS);

  t.strictSame(attemptsOf(await leased.receive(1)), ['a#2'], 'a lease');
  t.strictSame(attemptsOf(await nacked.receive(1)), ['b#2'], 'a back-off');
  t.strictSame(await polled, [], "a poll's time-out");
  t.has(await agent.next(), { taskid: id, taskepoch: 2 }, "a task's lease");
  await t.resolves(receiver.received(2), "a push notification's retry");
  await t.resolves(
    eventually(async () => (await workersOf(api)).length === 0),
    'a dead worker',
  );
  const publish = () => api.request('POST', '/events/publish?topic=limited', event(2));
  await t.resolves(
    eventually(async () => (await publish()).status === 202),
    'a rate limit',
  );
  const { createdAt } = await show(api, await send(api, 'idle'));
  t.ok(createdAt <= Date.now() - HOUR_MS, 'what is shown is the time of day');
});

t.test('nothing is cut short when the clock is set ahead two days', async (t) => {
  const { nodeArgs, setAhead } = settableClock();
  const { api } = await spawnMesh(t, { args, nodeArgs });
  const leased = await scene(api, { backoffMs: 0 });
  const expiring = await scene(api);
  await expiring.publish(event('e', { time: new Date().toISOString(), emttl: HOUR_MS }));
  await leased.publish(plain('a'));
  const entries = await leased.take();
  const { id } = await idleAgent(api, 60_000, { deadlineMs: 600_000 });
  await api.ok('POST', '/a2a/heartbeat', { agentId: 'idle' });
  await api.ok('POST', '/session/publish/s', { chunk: 'x', done: true });
  await api.ok('GET', '/session/subscribe/s');
  await register(api, 60_000);
  setAhead(48 * HOUR_MS);

  t.strictSame(await leased.peek(), [], 'a lease');
  await t.resolves(api.ack(entries));
  t.strictSame(await expiring.peek(), [], 'but `emttl` goes by the time of day');
  t.has(await show(api, id), { state: 'SUBMITTED', taskEpoch: 1 }, "a task's deadline");
  t.has(await api.ok('GET', '/a2a/agent-card?agent=idle'), { status: 'online', openTasks: 1 });
  t.equal((await api.request('POST', '/session/close/s')).status, 200, 'a session');
  t.strictSame(await workersOf(api), ['w'], 'a live worker');
});

t.test('what was stored goes on in a process whose clock is a year behind', async (t) => {
  const first = await spawnMesh(t, { args });
  const [receiver, { id }] = await Promise.all([
    failedPush(t, first.api),
    idleAgent(first.api, 1000),
  ]);
  const leased = await scene(first.api, { ackTimeoutMs: 1000, backoffMs: 0 });
  await leased.publish(plain('a'));
  await leased.take();
  await first.kill();
  const nodeArgs = clockAhead(-365 * 24 * HOUR_MS);
  const { api } = await spawnMesh(t, { data: first.data, args, nodeArgs });

  await t.resolves(receiver.received(2), "a push notification's retry");
  t.strictSame(idsOf(await api.receive(leased.name, 1)), ['a'], 'a lease');
  const isAgain = ({ event }) => event.taskid === id && event.taskepoch > 1;
  await t.resolves(
    eventually(async () => (await api.receive('idle', 1)).some(isAgain)),
    "a task's lease",
  );
});
