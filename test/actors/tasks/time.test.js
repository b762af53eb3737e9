import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { curlAgent, reply, send, show, stream, wait } from '../../agents/support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

t.jobs = 4;

const LEASE = { mesh: { leaseMs: 1000 } };

t.test('a paused agent loses its task to another, and cannot change the result', async (t) => {
  const { api } = await startMesh(t);
  const [first, second] = [
    await curlAgent(api, 'a', LEASE, 'one'),
    await curlAgent(api, 'a', LEASE, 'two'),
  ];
  const id = await send(api, 'a');
  const held = await first.next();
  await reply(api, held, 'working', 'begun');
  const again = await second.next();
  t.has(again, { taskid: id, taskepoch: 2, data: 'hello' });
  await reply(api, again, 'completed', 'from two');
  t.equal((await reply(api, held, 'completed', 'from one')).status, 409);
  t.strictSame(await (await stream(t, api, id, '1')).ended(), [
    ['working', 'begun'],
    ['submitted'],
    ['completed', 'from two'],
  ]);
});

t.test('waiting in the inbox uses no lease, and updates renew it', async (t) => {
  const { api } = await startMesh(t);
  const agent = await curlAgent(api, 'a', { mesh: { leaseMs: 2000 } });
  const id = await send(api, 'a');
  await sleep(2500);
  const dispatch = await agent.next();
  for (let times = 0; times < 12; times++) {
    await reply(api, dispatch, 'working');
    await sleep(250);
  }
  await reply(api, dispatch, 'input-required');
  await sleep(2500);
  t.has(await show(api, id), { state: 'INPUT_REQUIRED', taskEpoch: 1 });
});

t.test('an agent that only acks gets the task again, until it fails', async (t) => {
  const { api } = await startMesh(t, { runtime: { tasks: { leaseMs: 100, maxDispatches: 3 } } });
  const agent = await curlAgent(api, 'a');
  const id = await send(api, 'a');
  for (const epoch of [1, 2, 3]) t.equal((await agent.next()).taskepoch, epoch);
  t.match(await wait(api, id), { state: 'FAILED', error: /run out 3 times/ });
  t.match((await api.admin('GET', '/metrics')).a2a, { a2a_tasks_expired: 1 });
});

t.test('a nack brings the same dispatch again', async (t) => {
  const { api } = await startMesh(t);
  await curlAgent(api, 'a');
  await send(api, 'a');
  await api.nack(await api.receive('a', 1, { ack: false }), { delayMs: 0 });
  t.match(await api.receive('a', 1), [{ attempt: 2, event: { taskepoch: 1 } }]);
});

t.test(
  'a lease, a deadline and the list outlive a restart, and need no request to take effect',
  async (t) => {
    const before = await startMesh(t);
    const agent = await curlAgent(before.api, 'a', { mesh: { leaseMs: 3000 } });
    const leased = await send(before.api, 'a');
    await agent.next();
    await curlAgent(before.api, 'b');
    await send(before.api, 'b', 'x', { deadlineMs: 3000 });
    await before.server.close();

    const { api } = await startMesh(t, { data: before.data });
    t.match(await api.receive('a', 1), [{ event: { taskid: leased, taskepoch: 2 } }]);
    const { tasks } = await eventually(async () => {
      const page = await api.ok('GET', '/a2a/tasks?state=FAILED&agent=b');
      return page.total > 0 && page;
    });
    t.match(await show(api, tasks[0].taskId), { error: 'the deadline has passed' });
  },
);

t.test(
  'a task that has ended is gone after its retention, and its messageId is free',
  async (t) => {
    const { api } = await startMesh(t, { runtime: { tasks: { retentionMs: 300 } } });
    const agent = await curlAgent(api, 'a');
    const id = await send(api, 'a', 'x', { messageId: 'm' });
    await reply(api, await agent.next(), 'completed');
    await eventually(async () => (await api.request('GET', `/a2a/tasks/${id}`)).status === 404);
    t.equal((await api.ok('GET', '/a2a/tasks')).total, 0);
    await send(api, 'a', 'x', { messageId: 'm' });
    t.has(await agent.next(), { data: 'x' }, 'the inbox does not take it for a retry');
    t.equal((await api.ok('GET', '/a2a/tasks')).total, 1);
  },
);

t.test('an agent with too many open tasks gets no more until one ends', async (t) => {
  const { api } = await startMesh(t, { runtime: { tasks: { maxOpen: 2 } } });
  await curlAgent(api, 'a');
  const [id] = [await send(api, 'a'), await send(api, 'a')];
  await t.rejects(send(api, 'a'), { status: 429 });
  await api.ok('DELETE', `/a2a/tasks/${id}`);
  await t.resolves(send(api, 'a'));
});

t.test('the index is whole after it has been written anew, and after a restart', async (t) => {
  const before = await startMesh(t);
  const agent = await curlAgent(before.api, 'a');
  await Promise.all(range(10).map(() => send(before.api, 'a')));
  const churn = async () => {
    const dispatch = await agent.next();
    for (let times = 0; times < 130; times++) await reply(before.api, dispatch, 'working');
    await reply(before.api, dispatch, 'completed');
  };
  await Promise.all(range(9).map(churn));
  const list = await before.api.ok('GET', '/a2a/tasks');
  t.equal(list.tasks.filter(({ state }) => state === 'COMPLETED').length, 9);
  await before.server.close();
  const { api } = await startMesh(t, { data: before.data });
  t.strictSame(await api.ok('GET', '/a2a/tasks'), list);
});
