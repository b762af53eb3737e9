import t from 'tap';
import { startMesh } from '../../../support/mesh.js';
import { eventually } from '../../../support/wait.js';
import { attemptsOf, connect, idsOf, keyed, NO_BACKOFF, numbered, scene } from '../support.js';

const DAY_MS = 24 * 3_600_000;
const { api } = await startMesh(t);
const ofKey = (key, count) => numbered(count, (at) => ({ id: `${key}${at}`, partitionkey: key }));
const keysOf = (entries) => entries.map(({ event }) => event.partitionkey);

t.test(
  'other keys are served behind 12,000 events of a slow key, which stays in order',
  async (t) => {
    const s = await scene(api);
    const hot = ofKey('hot', 12_000);
    await s.publish([...hot, ...keyed('a1', 'b1')]);
    const [head] = await s.take(1);
    const others = await s.receive(2);
    t.strictSame(idsOf(others), ['a1', 'b1']);
    t.has(await s.admin('GET'), { backlog: 12_000, inFlight: 1 });
    await api.ack(head);
    t.equal(idsOf([head, ...(await s.receive(11_999))]).join(), hot.map(({ id }) => id).join());
  },
);

for (const [maxInFlight, partitions] of [
  [2, 1],
  [100, 1],
  [100, 4],
]) {
  t.test(
    `a key that is never acked leaves room in a window of ${maxInFlight}, over ${partitions} partitions`,
    async (t) => {
      const s = await scene(api, { maxInFlight }, { partitions });
      const consumer = await connect(t, api, 'SSE', s.name, (entry) => {
        if (entry.event.partitionkey !== 'hot') void api.ack(entry);
      });
      await s.publish(ofKey('hot', 300));
      const held = maxInFlight === 2 ? 1 : 94;
      await consumer.received(held);
      await s.publish(keyed('a1', 'b1', 'c1', 'd1', 'e1'));
      const rest = (await consumer.received(held + 5)).slice(held);
      t.strictSame(keysOf(rest).sort(), ['a', 'b', 'c', 'd', 'e']);
      await s.reported({ inFlight: held });
    },
  );
}

t.test('it leaves room for a client that polls, too', async (t) => {
  const s = await scene(api, { maxInFlight: 100 });
  await s.publish(ofKey('hot', 300));
  t.equal((await s.take()).length, 94);
  await s.publish(keyed('a1'));
  t.strictSame(idsOf(await s.take()), ['a1']);
});

t.test('a consumer that takes one event at a time gets the keys in turn', async (t) => {
  const s = await scene(api, { maxInFlight: 1 });
  await s.publish([...ofKey('x', 3000), ...ofKey('y', 3000), ...keyed('z1')]);
  await eventually(async () => {
    const taken = await s.take();
    await api.ack(taken);
    return keysOf(taken).includes('z');
  });
  t.ok((await s.admin('GET')).backlog > 5990);
});

t.test('a busy key gets more when its consumer grants more room', async (t) => {
  const s = await scene(api, { maxInFlight: 2 });
  const consumer = await connect(t, api, 'SSE', s.name);
  await s.publish(ofKey('hot', 5));
  await consumer.received(1);
  await s.admin('PUT', '', { maxInFlight: 10 });
  t.equal((await consumer.received(5)).length, 5);
});

t.test(
  "a key's last attempt does not hold a connection up for as long as a slow key takes",
  async (t) => {
    const s = await scene(api, { maxAttempts: 2, ackTimeoutMs: DAY_MS, ...NO_BACKOFF });
    const consumer = await connect(t, api, 'SSE', s.name);
    await s.publish(keyed('slow1', 'failing1'));
    await api.nack((await consumer.received(2))[1]);
    await s.publish(keyed('other1'));
    t.strictSame(attemptsOf((await consumer.received(4)).slice(2)).sort(), [
      'failing1#2',
      'other1#1',
    ]);
  },
);

t.test(
  'new events flow past 11,000 keys that are put off for a day, and keep their order',
  async (t) => {
    const s = await scene(api);
    await s.publish(numbered(11_000, (at) => ({ partitionkey: `key ${at}` })));
    let first;
    for (let left = 11_000; left > 0;) {
      const taken = await s.take();
      await api.nack(taken, { delayMs: DAY_MS });
      first ??= taken.at(-1);
      left -= taken.length;
    }
    const { partitionkey } = first.event;
    await s.publish([...numbered(1, () => ({ id: 'behind', partitionkey })), ...keyed('new1')]);
    t.strictSame(idsOf(await s.receive(1)), ['new1']);
    t.has(await s.admin('GET'), { backlog: 11_001, inFlight: 0 });
    await api.ack(first);
    t.strictSame(idsOf(await s.take()), ['behind']);
  },
);
