import t from 'tap';
import { range } from '../../../../dist/src/lib/collections.js';
import { Rig } from './rig.js';

const HOUR_MS = 3_600_000;
const KEYS = 600;
const PARTITION = 'partition/default/t/0';
const SPILL_LOG = `spill/s/${PARTITION}`;
const ofKeys = (count, from = 0) =>
  range(count).map((at) => ({ partitionkey: `key ${from + at}` }));
const offsetsOf = (leases) => leases.map(([offset]) => offset).sort((a, b) => a - b);
const pagesOf = (rig) => rig.storage.log.read(SPILL_LOG, 0, Infinity);
const entriesOf = async (rig) =>
  (await rig.storage.state.claim({ actor: PARTITION, epoch: 99 })).entries;

/** Settles all that comes, and resolves to its leases. */
async function settleAll(rig, settlement) {
  const all = [];
  for (let leases; (leases = await rig.take({ max: 30 })).length > 0;) {
    await rig.ask(...rig.settle(leases, settlement));
    all.push(...leases);
  }
  return all;
}

/** Each of its keys has failed once, and most of them wait in storage. */
async function spilled(options = {}, nack = { delayMs: HOUR_MS }) {
  const rig = await new Rig(options, { unsettledOffsets: 40 }).start();
  await rig.ask(...rig.append(ofKeys(KEYS)));
  await settleAll(rig, { kind: 'nack', ...nack });
  t.ok((await pagesOf(rig)).length > 10);
  return rig;
}

t.test('waiting events come back when they are due, and leave nothing behind', async (t) => {
  const rig = await spilled();
  await rig.start({ isNewOwner: true });
  t.strictSame(await rig.take(), []);
  rig.nowMs += HOUR_MS;
  const leases = await settleAll(rig, { kind: 'ack' });
  t.strictSame(
    leases.toSorted(([a], [b]) => a - b),
    range(KEYS).map((offset) => [offset, 2]),
  );
  t.strictSame(await pagesOf(rig), []);
  t.notOk((await entriesOf(rig)).some(([key]) => key.startsWith('spill/')));
});

t.test('the spill log stays short while keys go round and one waits for good', async (t) => {
  const rig = await spilled({ maxAttempts: 1000 }, { delayMs: 1000 });
  rig.nowMs += 1000;
  await rig.ask(...rig.settle(await rig.take({ max: 20 }), { kind: 'nack', delayMs: HOUR_MS }));
  for (let round = 0; round < 15; round++) {
    await settleAll(rig, { kind: 'nack', delayMs: 1000 });
    rig.nowMs += 1000;
  }
  const pages = await pagesOf(rig);
  t.ok(pages.at(-1).endOffset > 8000, 'it has written much');
  t.ok(pages.at(-1).endOffset - pages[0].firstOffset < 4096 + 4 * KEYS);
  t.has(await rig.report(), { unsettled: KEYS });
});

const BLOCKING = { maxAttempts: 1, onExhausted: 'block' };

t.test('blocked events are counted and listed, and a resume reaches them all', async (t) => {
  const rig = await spilled(BLOCKING, { reason: 'no' });
  const { blockedCount, blocked } = await rig.report();
  t.strictSame([blockedCount, blocked.length, blocked[99].reason], [KEYS, 100, 'no']);
  await rig.ask('unblock', 's');
  await rig.start();
  t.has(await rig.report(), { blockedCount: 0 });
  t.strictSame(offsetsOf(await settleAll(rig, { kind: 'ack' })), range(KEYS));
});

t.test('so does a change of policy', async (t) => {
  const rig = await spilled(BLOCKING, {});
  await rig.redefine({ onExhausted: 'deadLetter' });
  t.has(await rig.report(), { deadLettered: KEYS, unsettled: 0 });
});

for (const [from, to] of [
  ['none', 'key'],
  ['key', 'none'],
]) {
  t.test(`each event comes once more when ordering goes from ${from} to ${to}`, async (t) => {
    const rig = await spilled({ ordering: from });
    await rig.ask(...rig.append([...ofKeys(KEYS), ...range(100).flatMap(() => ofKeys(1))]));
    await settleAll(rig, { kind: 'nack', delayMs: HOUR_MS });
    await rig.redefine({ ordering: to });
    rig.nowMs += HOUR_MS;
    t.strictSame(offsetsOf(await settleAll(rig, { kind: 'ack' })), range(2 * KEYS + 100));
    t.has(await rig.report(), { unsettled: 0, unreadable: 0 });
  });
}

t.test('a retention limit dead-letters them after its grace period', async (t) => {
  const rig = await spilled();
  rig.topic = { ...rig.topic, retentionMs: 10 };
  for (let second = 0; second < 4; second++) {
    rig.nowMs += 1000;
    await rig.ask('refresh', null);
  }
  t.has(await rig.report(), { deadLettered: KEYS, lostToRetention: 0, unsettled: 0 });
  t.has(await rig.ask('describe', null), { firstOffset: KEYS });
});

const ENDINGS = {
  'a seek': (rig) => rig.redefine({}, { generation: 1, starts: { t: [KEYS] } }),
  'deleting the subscription': (rig) => rig.redefine(null),
  'deleting the topic': (rig) => ((rig.topic = undefined), rig.ask('refresh', null)),
};
for (const [name, end] of Object.entries(ENDINGS)) {
  t.test(`${name} removes the spill log`, async (t) => {
    const rig = await spilled();
    await end(rig);
    t.strictSame(await pagesOf(rig), []);
    t.notOk((await entriesOf(rig)).some(([key]) => /^spill|^cursor\/s\//.test(key)));
  });
}

t.test("a damaged page's events are counted and logged, and the others come", async (t) => {
  const rig = await spilled();
  const [page] = await pagesOf(rig);
  page.bytes[page.bytes.length - 1] ^= 1;
  await rig.start();
  rig.nowMs += HOUR_MS;
  const { length } = await settleAll(rig, { kind: 'ack' });
  const lost = page.endOffset - page.firstOffset;
  t.has({ length, ...(await rig.report()) }, { length: KEYS - lost, unreadable: lost });
  t.match(rig.logged, [{ message: /cannot be read/ }]);
});
