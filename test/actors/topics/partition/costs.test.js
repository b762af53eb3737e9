import t from 'tap';
import { range, sum } from '../../../../dist/src/lib/collections.js';
import { connection, Rig } from './rig.js';

const HOUR_MS = 3_600_000;
const offsetsOf = (leases) => leases.map(([offset]) => offset);

/** The bytes of state that the work stores. */
async function writtenBy(rig, work) {
  let bytes = 0;
  rig.storage.state.onWrite = (_, { puts }) => (bytes += sum(puts, ([, value]) => value.length));
  await work();
  return bytes;
}

t.test('an event costs about as much to store with 9,000 behind another key', async (t) => {
  async function bytesWith(behind) {
    const rig = await new Rig({ ackTimeoutMs: HOUR_MS }).start();
    await rig.ask(...rig.append(range(behind + 1).map(() => ({ partitionkey: 'hot' }))));
    await rig.take({ holder: connection('slow'), max: 1 });
    await rig.take();
    return writtenBy(rig, async () => {
      for (let count = 0; count < 200; count++) {
        await rig.ask(...rig.append([{ partitionkey: 'other' }]));
        await rig.ask(...rig.settle(await rig.take(), { kind: 'ack' }));
      }
    });
  }
  const [none, many] = [await bytesWith(0), await bytesWith(9000)];
  t.ok(many < 1.2 * none, `${many} bytes against ${none}`);
});

for (const filter of [{ exact: { type: 'rare' } }, { not: { prefix: { type: 'test' } } }]) {
  t.test(`an event that ${JSON.stringify(filter)} leaves out stores nothing`, async (t) => {
    const rig = await new Rig({ filters: [filter] }).start();
    const { status } = await rig.ask(...rig.pull({}));
    let leased;
    await rig.turn([
      [...rig.pull({ known: status, waitMs: HOUR_MS }), (answer) => ({ leased } = answer)],
    ]);
    const stored = [];
    rig.storage.state.onWrite = (_, { puts }) => stored.push(...puts.map(([key]) => key));
    for (let count = 0; count < 5; count++) await rig.ask(...rig.append([{}, {}]));
    t.notOk(stored.some((key) => key.startsWith('cursor/')));
    await rig.turn([rig.append([{ type: 'rare' }])]);
    t.strictSame(leased.offsets, [10], 'and one that it wants is leased in the same write');
  });

  t.test(
    'nor is it counted as lost when retention takes it and the partition crashes',
    async (t) => {
      const rig = await new Rig({ filters: [filter] }).start();
      rig.topic = { ...rig.topic, retentionMs: 10 };
      await rig.ask(...rig.append([{}, {}]));
      await rig.take();
      rig.nowMs += 1000;
      await rig.settleDown();
      await rig.start();
      t.has(await rig.ask('describe', null), { firstOffset: 2 });
      t.has(await rig.report(), { lostToRetention: 0 });
    },
  );
}

t.test(
  'an event is told to one waiting consumer, and to more only if that does not come',
  async (t) => {
    const rig = await new Rig().start();
    const known = { open: 0, ready: false, lastAttemptReady: false };
    let told = 0;
    const watch = (id) =>
      rig.pull({ holder: connection(`c${id}`), max: 0, known, isWaiting: true, waitMs: HOUR_MS });
    await rig.turn(range(100).map((id) => [...watch(id), () => (told += 1)]));
    await rig.ask(...rig.append([{}]));
    const counts = [told];
    for (const isTaken of [false, true, false]) {
      if (isTaken) await rig.take();
      rig.nowMs += 10;
      await rig.settleDown();
      counts.push(told);
    }
    t.strictSame(counts, [1, 3, 3, 3]);
  },
);

t.test('new filters apply to what was only read ahead or stepped over', async (t) => {
  for (const restarts of [false, true]) {
    const rig = await new Rig(
      { filters: [{ exact: { type: 'a' } }] },
      { unsettledOffsets: 16 },
    ).start();
    await rig.ask(
      ...rig.append(range(40).map((at) => ({ partitionkey: 'k', type: 'ab'[at % 2] }))),
    );
    await rig.ask(...rig.settle(await rig.take({ max: 1 }), { kind: 'ack' }));
    await rig.redefine(
      { filters: [{ exact: { type: 'b' } }] },
      { filtersChangedAtMs: 1 },
      { restarts },
    );
    const offsets = [];
    for (let leases; (leases = await rig.take()).length > 0;) {
      offsets.push(...offsetsOf(leases));
      await rig.ask(...rig.settle(leases, { kind: 'ack' }));
    }
    t.strictSame(
      offsets,
      range(19).map((at) => 2 * at + 3),
    );
  }
});

t.test('what a retention limit takes of a key that was stepped over is counted', async (t) => {
  const rig = await new Rig({ ackTimeoutMs: HOUR_MS }, { unsettledOffsets: 16 }).start();
  await rig.ask(...rig.append(range(100).map(() => ({ partitionkey: 'k' }))));
  await rig.take({ max: 1 });
  rig.topic = { ...rig.topic, retentionMs: 10 };
  rig.nowMs += 50;
  await rig.ask('refresh', null);
  t.has(await rig.report(), { lostToRetention: 99, unsettled: 1 });
});

t.test(
  'the limit on open deliveries shows in the report and the log, until acks end it',
  async (t) => {
    const rig = await new Rig({}, { unsettledOffsets: 2 }).start();
    await rig.ask(...rig.append(range(40).map(() => ({}))));
    const leases = [];
    for (let taken; (taken = await rig.take()).length > 0;) leases.push(...taken);
    t.has(await rig.report(), { limitsReached: ['leases'], inFlight: leases.length });
    t.match(rig.logged, [{ limit: 'leases', subscriptionId: 'id' }]);
    await rig.ask(...rig.settle(leases, { kind: 'ack' }));
    t.strictSame((await rig.report()).limitsReached, []);
    t.equal((await rig.take())[0][0], leases.length);
  },
);
