import { randomUUID } from 'node:crypto';
import { AWKWARD_NAMES, bytes, digest, largeValue, text } from './support.js';

const UNAVAILABLE = { code: 'UNAVAILABLE' };
const WAIT_MS = 30_000;

const record = (value, fields) => ({
  timeMs: Date.now(),
  key: null,
  value: bytes(value),
  headers: [],
  ...fields,
});
const valuesOf = (records) => records.map(({ value }) => text(value));

/** All that is there once the log has reached an offset. */
async function readThrough(broker, place, lastOffset, from = 0) {
  await broker.watch(place, lastOffset, WAIT_MS);
  const all = [];
  for (let offset = from; offset <= lastOffset;) {
    const { records, nextOffset } = await broker.read(place, offset, 1 << 20);
    if (nextOffset <= offset) throw new Error(`a read at ${offset} got no further`);
    all.push(...records);
    offset = nextOffset;
  }
  return all;
}

/** What every Broker must do. Each `await open(t)` gives one more client of the same mesh. */
export function brokerContract(t, open) {
  async function openClaimed(t) {
    const broker = await open(t);
    const name = `contract-${randomUUID()}`;
    const { partitions, ...topic } = await broker.openTopic('default', name, 2);
    const place = { topic, partition: partitions - 1 };
    const { writer } = await broker.claim(place);
    const append = async (...records) => (await broker.append(place, writer, records)).offsets;
    return { broker, name, topic, place, writer, append };
  }

  t.test('a topic is created empty, found again, and deleted', async (t) => {
    const { broker, name, topic, place } = await openClaimed(t);
    t.has([topic, place], [{ name, isAttached: false }, { partition: 1 }]);
    t.hasStrict(await broker.extent(place), { firstOffset: 0, endOffset: 0 });
    t.equal(await broker.seek(place, 0), null);
    t.strictSame(await broker.openTopic('default', name, 5), {
      ...topic,
      isAttached: true,
      partitions: 2,
    });

    await broker.deleteTopic(topic);
    await broker.deleteTopic(topic);
    t.has(await broker.openTopic('default', name, 3), { isAttached: false, partitions: 3 });
  });

  t.test('records come back in order and whole, at the offsets that they were given', async (t) => {
    const { broker, place, append } = await openClaimed(t);
    const headers = [
      ['content-type', bytes('a/b; c="d"')],
      ['traceparent', bytes('é')],
    ];
    const offsets = [
      ...(await append(record('a', { key: bytes('ké y'), headers }), record('b'))),
      ...(await append(record('c'))),
    ];
    t.ok(offsets[0] < offsets[1] && offsets[1] < offsets[2], `${offsets} rise`);
    const records = await readThrough(broker, place, offsets[2]);
    t.strictSame(
      [records.map(({ offset }) => offset), valuesOf(records)],
      [offsets, ['a', 'b', 'c']],
    );
    t.equal(text(records[0].key), 'ké y');
    t.strictSame(records[0].headers.map(([name, value]) => [name, text(value)]).sort(), [
      ['content-type', 'a/b; c="d"'],
      ['traceparent', 'é'],
    ]);
    t.equal(records[1].key, null);
    t.strictSame(valuesOf(await readThrough(broker, place, offsets[2], offsets[1])), ['b', 'c']);
    t.hasStrict(await broker.extent({ ...place, partition: 0 }), { firstOffset: 0, endOffset: 0 });
  });

  t.test('a receipt never hides a record of another', async (t) => {
    const { broker, place, writer } = await openClaimed(t);
    const first = await broker.append(place, writer, [record('a')]);
    const second = await broker.append(place, writer, [record('b'), record('c')]);
    t.ok(second.aloneFrom > first.offsets[0] && second.aloneFrom <= second.offsets[0]);
  });

  t.test('a record of 3 MiB, and many at once, are taken', async (t) => {
    const { broker, place, append } = await openClaimed(t);
    const large = largeValue();
    const many = Array.from({ length: 3000 }, (_, at) => record(`${at}`.padEnd(1000)));
    const offsets = await append(record('', { value: large }), ...many);
    const [first, ...others] = await readThrough(broker, place, offsets.at(-1));
    t.equal(digest(first.value), digest(large));
    t.equal(digest(valuesOf(others).join()), digest(valuesOf(many).join()));
  });

  t.test("a watch hears of another client's write, or ends after its wait", async (t) => {
    const { place, append } = await openClaimed(t);
    const other = await open(t);
    t.equal(await other.watch(place, 0, 50), 0);
    const watching = other.watch(place, 0, WAIT_MS);
    const [offset] = await append(record('a'));
    t.ok((await watching) > offset);
    t.ok((await other.extent(place)).endOffset > offset);
  });

  t.test('a seek finds the first record of a time or later', async (t) => {
    const { broker, place, append } = await openClaimed(t);
    await append(record('early'));
    const [early] = await readThrough(broker, place, 0);
    while (Date.now() <= early.timeMs + 1) await broker.watch(place, Infinity, 1);
    const [offset] = await append(record('late'));
    const [, late] = await readThrough(broker, place, offset);
    t.strictSame(await broker.seek(place, 0), { offset: 0, timeMs: early.timeMs });
    t.strictSame(await broker.seek(place, early.timeMs + 1), { offset, timeMs: late.timeMs });
    t.equal(await broker.seek(place, late.timeMs + 1), null);
  });

  t.test('if it fences, only the last claim may append', async (t) => {
    const { broker, place, append } = await openClaimed(t);
    if (!broker.capabilities.fences) return t.pass('it does not', { skip: true });
    await append(record('before'));
    const successor = await open(t);
    const { writer } = await successor.claim(place);
    await t.rejects(append(record('deposed')), UNAVAILABLE);
    const { offsets } = await successor.append(place, writer, [record('after')]);
    t.strictSame(valuesOf(await readThrough(successor, place, offsets[0])), ['before', 'after']);
  });

  t.test(
    'if it fences, an append that races a claim is either seen by it or not confirmed',
    async (t) => {
      const { broker, place, append } = await openClaimed(t);
      if (!broker.capabilities.fences) return t.pass('it does not', { skip: true });
      const successor = await open(t);
      const [appended, claimed] = await Promise.allSettled([
        append(record('racing')),
        successor.claim(place),
      ]);
      const { endOffset } = await successor.extent(place);
      const { offsets } = await successor.append(place, claimed.value.writer, [record('after')]);
      const before = (await readThrough(successor, place, offsets[0])).slice(0, -1);
      t.ok(before.every(({ offset }) => offset < endOffset));
      t.ok(appended.status === 'rejected' || before.length === 1);
    },
  );

  t.test('if it trims, a read before the first offset says so', async (t) => {
    const { broker, place, append } = await openClaimed(t);
    if (!broker.capabilities.trims) return t.pass('it does not', { skip: true });
    const offsets = await append(record('a'), record('b'), record('c'));
    await broker.watch(place, offsets[2], WAIT_MS);
    await broker.trim(place, offsets[1]);
    t.equal((await broker.extent(place)).firstOffset, offsets[1]);
    t.strictSame(await broker.read(place, 0, 1000), {
      records: [],
      nextOffset: 0,
      firstOffset: offsets[1],
    });
    t.strictSame(valuesOf(await readThrough(broker, place, offsets[2], offsets[1])), ['b', 'c']);
  });

  t.test('names may hold any printable Unicode, and tenants stay apart', async (t) => {
    const broker = await open(t);
    const root = randomUUID().slice(0, 8);
    const names = AWKWARD_NAMES.map((name) => ['default', root + name]);
    const topics = [];
    for (const [tenant, name] of [...names, ['other', `${root}a`]])
      topics.push(await broker.openTopic(tenant, name, 1));
    topics.push(await broker.openTopic('default', topics.at(-1).name, 1));
    t.strictSame(
      topics.filter(({ isAttached }) => isAttached),
      [],
    );
    t.equal(new Set(topics.map(({ name }) => name)).size, topics.length);
  });
}
