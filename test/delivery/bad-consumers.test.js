import t from 'tap';
import { groupBy, range } from '../../dist/src/lib/collections.js';
import {
  connect,
  HOUR_MS,
  idsOf,
  keyed,
  NO_BACKOFF,
  numbered,
  plain,
  scene,
  TRANSPORTS,
} from '../actors/topics/support.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';

const { api } = await startMesh(t);

const NEIGHBOURHOOD = [...keyed('a1', 'b1', 'a2', 'a3', 'b2'), ...plain('x', 'y', 'z')];
const POISON = 'a2';
const NEIGHBOURS = NEIGHBOURHOOD.map(({ id }) => id)
  .filter((id) => id !== POISON)
  .sort();

for (const transport of TRANSPORTS) {
  t.test(
    `a consumer that crashes on every receipt of one event: only that is dead-lettered (${transport})`,
    async (t) => {
      const s = await scene(api, { maxAttempts: 3, ...NO_BACKOFF }, { partitions: 4 });
      await s.publish(NEIGHBOURHOOD);
      const acked = new Set();
      let crashes = 0;
      let consumer;
      // It acks in batches, so whatever arrived together with the poison goes down with it.
      await eventually(async () => {
        if (!consumer || consumer.isDropped) {
          consumer = await connect(t, api, transport, s.name, ({ event }, self) => {
            if (event.id !== POISON) return;
            crashes += 1;
            self.drop();
          });
        }
        const { backlog } = await s.admin('GET');
        const batch = consumer.isDropped ? [] : consumer.entries.splice(0);
        if (batch.length > 0) await api.ack(batch);
        for (const id of idsOf(batch)) acked.add(id);
        return backlog === 0;
      });
      t.strictSame([...acked].sort(), NEIGHBOURS);
      t.has(await s.dead(1), [{ event: { id: POISON }, attempts: 3, reason: 'connection lost' }]);
      t.has(await s.admin('GET'), { deadLettered: 1 });
      t.ok(crashes >= 3);
    },
  );
}

t.test(
  'a poller that never acks a response with one event: only that is dead-lettered',
  async (t) => {
    const s = await scene(
      api,
      { maxAttempts: 3, ackTimeoutMs: HOUR_MS, ...NO_BACKOFF },
      { partitions: 4 },
    );
    await s.publish(NEIGHBOURHOOD);
    const acked = [];
    await eventually(async () => {
      const entries = await s.peek();
      if (idsOf(entries).includes(POISON)) {
        // Only these leases are short, so that a busy machine cannot make a good ack late.
        const deliveryIds = entries.map(({ deliveryId }) => deliveryId);
        await api.ok('POST', '/events/extend', { deliveryIds, ackTimeoutMs: 20 });
      } else {
        await api.ack(entries);
        acked.push(...idsOf(entries));
      }
      return (await s.admin('GET')).backlog === 0;
    });
    t.strictSame(acked.sort(), NEIGHBOURS);
    t.has(await s.dead(1), [{ event: { id: POISON }, attempts: 3, reason: 'ack timeout' }]);
  },
);

t.test(
  'one of twelve consumers reconnects under keyed load: no key stalls or goes out of order',
  async (t) => {
    const [keys, total] = [48, 2400];
    const s = await scene(
      api,
      { maxInFlight: 20, maxAttempts: 100, ackTimeoutMs: HOUR_MS, ...NO_BACKOFF },
      { partitions: 4 },
    );
    const events = numbered(total, (index) => ({ partitionkey: `key ${index % keys}` }));
    const firstSeen = new Map();
    const holders = new Map();
    const overlaps = [];
    const consumers = [];
    let unacked = [];

    const join = async (index) => {
      consumers[index] = await connect(
        t,
        api,
        TRANSPORTS[index % 2],
        `member-${index}`,
        (entry, self) => {
          const { id, partitionkey } = entry.event;
          const holder = holders.get(partitionkey);
          const isHeld =
            holder !== self &&
            unacked.some(
              ([other, by]) => by === holder && other.event.partitionkey === partitionkey,
            );
          if (isHeld) overlaps.push(id);
          holders.set(partitionkey, self);
          if (!firstSeen.has(id)) firstSeen.set(id, entry.event);
          unacked.push([entry, self]);
        },
      );
    };
    for (const index of range(12)) {
      await s.join(`member-${index}`);
      await join(index);
    }

    let reconnects = 0;
    let published = 0;
    await eventually(async () => {
      if (published < total) await s.publish(events.slice(published, (published += 100)));
      const [flaky] = consumers;
      if (reconnects < 8 && unacked.some(([, by]) => by === flaky)) {
        reconnects += 1;
        flaky.drop();
        unacked = unacked.filter(([, by]) => by !== flaky);
        await join(0);
      }
      await api.ack(unacked.splice(0).map(([entry]) => entry));
      return published === total && (await s.admin('GET')).backlog === 0;
    });

    const byKey = (list) =>
      new Map(
        [...groupBy(list, ({ partitionkey }) => partitionkey)]
          .map(([key, own]) => [key, own.map(({ id }) => id).join()])
          .sort(),
      );
    t.ok(reconnects > 0);
    t.strictSame(overlaps, [], 'no key was with two consumers');
    t.strictSame(byKey(firstSeen.values()), byKey(events));
    t.ok(
      consumers.slice(1).every(({ entries }) => entries.length > 0),
      'all had work',
    );
    t.has(await s.admin('GET'), { deadLettered: 0 });
  },
);

t.test('every consumer misses its deadline, then recovers: delivery resumes', async (t) => {
  const s = await scene(
    api,
    { maxInFlight: 5, maxAttempts: 1000, ackTimeoutMs: 50, backoffMs: 10, maxBackoffMs: 20 },
    { partitions: 4 },
  );
  const consumers = [];
  for (const transport of [...TRANSPORTS, ...TRANSPORTS])
    consumers.push(await connect(t, api, transport, s.name));
  await s.publish(
    numbered(100, (index) => (index % 2 ? { partitionkey: `key ${index % 10}` } : {})),
  );
  await eventually(() =>
    consumers.every(
      ({ entries }) => entries.length > 5 && entries.some(({ attempt }) => attempt > 1),
    ),
  );

  for (const { entries } of consumers) entries.length = 0;
  const acked = new Set();
  await eventually(async () => {
    const entries = consumers.flatMap((consumer) => consumer.entries.splice(0));
    await api.ack(entries);
    for (const id of idsOf(entries)) acked.add(id);
    return acked.size === 100;
  });
  t.has(await s.admin('GET'), { backlog: 0, deadLettered: 0 });
});
