import t from 'tap';
import { attemptsOf, NO_BACKOFF, plain } from '../actors/topics/support.js';
import { startMesh } from '../support/mesh.js';
import { WriteGate } from '../support/storage.js';
import { eventually } from '../support/wait.js';

const gate = new WriteGate();
const { api } = await startMesh(
  t,
  { runtime: { topicDefaults: { partitions: 1 } } },
  { wrapStorage: gate.wrap },
);
t.afterEach(() => gate.release());

/** A client with events on a quick topic and on a slow one, whose partition `stall` holds up. */
async function twoTopics(clientId, options) {
  const [quick, slow] = [`${clientId}-quick`, `${clientId}-slow`];
  await api.subscribe(clientId, quick, { ...NO_BACKOFF, ...options });
  const slowId = await api.subscribe(clientId, slow, { ...NO_BACKOFF, ...options });
  let slowActor;
  gate.hold(({ name, args: [fence] }) => {
    if (name === 'log.append') slowActor = fence.actor;
    return false;
  });
  await api.publish(quick, plain('q1'));
  await api.publish(slow, plain('s1'));
  gate.release();
  const isSlowWrite = ({ name, args: [fence] }) =>
    name === 'state.write' && fence.actor === slowActor;
  return {
    take: () => api.poll(clientId, { timeoutMs: 30_000 }),
    publishQuick: (id) => api.publish(quick, plain(id)),
    stall: () => gate.hold(isSlowWrite),
    async resume() {
      gate.release();
      await eventually(async () => {
        const { inFlight } = await api.admin('GET', `/subscriptions/${slowId}`);
        return inFlight === 0;
      }, 'the late delivery to be given back');
    },
  };
}

t.test('a partition that stalls holds up no poll that has something to send', async (t) => {
  const client = await twoTopics('stalled', { ackTimeoutMs: 8000 });
  client.stall();
  const first = await client.take();
  t.strictSame(attemptsOf(first), ['q1#1']);
  t.equal(gate.held.length, 1, 'while the other partition is still at its lease');
  await api.ack(first);

  await client.publishQuick('q2');
  const second = await client.take();
  t.strictSame(attemptsOf(second), ['q2#1'], 'nor the next poll');
  await api.ack(second);

  await client.resume();
  t.strictSame(attemptsOf(await client.take()), ['s1#1'], 'and what came late lost no attempt');
});

t.test('a partition that was too late for a response gets the next to itself', async (t) => {
  const client = await twoTopics('starved', {});
  client.stall();
  await api.ack(await client.take());
  await client.resume();
  await client.publishQuick('q2');

  client.stall();
  const taking = client.take();
  await eventually(() => gate.held.length > 0, 'the slow lease');
  gate.release();
  t.strictSame(attemptsOf(await taking), ['s1#1']);
  t.strictSame(attemptsOf(await client.take()), ['q2#1']);
});
