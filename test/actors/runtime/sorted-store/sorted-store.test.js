import t from 'tap';
import { range, sum } from '../../../../dist/src/lib/collections.js';
import { openLmdbStorage } from '../../../../dist/src/storage/lmdb/index.js';
import { memoryStorage } from '../../../simulation/world/memory-storage.js';
import { Random } from '../../../simulation/world/random.js';
import { scratchFolder } from '../../../support/folders.js';
import { checkAgainstModel } from './model.js';
import { ALL, startOwner, TINY, withLogNames } from './support.js';

const SEEDS = Number(process.env.SEEDS ?? 12);

t.test('it agrees with a Map across crashes and hand-offs, and leaves nothing', async (t) => {
  for (const seed of range(SEEDS))
    await t.resolves(checkAgainstModel(memoryStorage(), seed, 120), `seed ${seed}`);
});

t.test('it does so on LMDB', async (t) => {
  const storage = await openLmdbStorage(scratchFolder());
  t.teardown(() => storage.close());
  await t.resolves(Promise.all(range(6).map((seed) => checkAgainstModel(storage, seed, 60))));
});

const keyOf = (number) => String(number).padStart(6, '0');
const VALUE = Buffer.alloc(100, 'v');

/** A store with so many keys, written ten at a turn, and counts of what its logs were asked. */
async function filled(count, numberAt, options) {
  const real = memoryStorage();
  const storage = withLogNames(real);
  const counts = { reads: 0, appendedBytes: 0 };
  const [read, append] = [real.log.read.bind(real.log), real.log.append.bind(real.log)];
  real.log.read = (...args) => (counts.reads++, read(...args));
  real.log.append = (fence, records) => {
    counts.appendedBytes += sum(records, ({ bytes }) => bytes.length);
    return append(fence, records);
  };
  const random = new Random(1);
  const start = (more) => startOwner({ storage, random }, { ...options, ...more });
  const owner = await start();
  for (const index of range(count)) {
    owner.store.set(keyOf(numberAt(index)), VALUE);
    if (index % 10 === 9) await owner.commit();
  }
  await owner.settle();
  const records = () => [...storage.logs].flatMap((name) => real.log.recordsOf(name));
  return { ...owner, start, counts, records, logs: storage.logs };
}

const SMALL = { sizes: { pageBytes: 4000, memtableBytes: 20_000, mergeStepBytes: 10_000 } };

t.test('keys that only rise are written once, and freed as they are read', async (t) => {
  const { store, settle, counts, logs, records } = await filled(5000, (index) => index, SMALL);
  t.equal(logs.size, 1);
  t.ok(counts.appendedBytes < 1.3 * 5000 * VALUE.length, `${counts.appendedBytes} bytes`);
  const before = records().length;
  store.deleteBefore(keyOf(4000));
  await settle();
  t.ok(records().length < before / 4, `${records().length} of ${before} pages`);
  t.match(await store.scan({}, { entries: 9, bytes: 1 }), { length: 1, 0: [keyOf(4000)] });
});

t.test('scattered keys are in few runs, and a lookup that misses seldom reads', async (t) => {
  const { store, counts, logs } = await filled(5000, (index) => 2 * ((index * 7919) % 5000), SMALL);
  t.ok(logs.size > 1 && logs.size < 16, `${logs.size} runs`);
  const absent = range(5000).map((index) => keyOf(2 * index + 1));
  await store.get(absent);
  counts.reads = 0;
  t.notOk((await store.get(absent)).some(Boolean));
  t.ok(counts.reads < 100, `${counts.reads} reads`);
});

t.test('a memtable is flushed early once those of its worker are large together', async (t) => {
  const sizes = { memtableBytes: 320_000 };
  t.equal((await filled(200, (index) => index, { sizes })).logs.size, 0);
  const crowded = { sizes: { ...sizes, workerMemtableBytes: 30_000 } };
  t.equal((await filled(200, (index) => index, crowded)).logs.size, 1);
});

t.test('a damaged or misplaced page is reported, and skipped only if that is asked', async (t) => {
  const { start, records } = await filled(100, (index) => index, { sizes: TINY });
  const [first, second, third, index] = records();
  first.bytes[50] ^= 1;
  second.bytes = third.bytes;
  index.bytes[20] ^= 1;

  const strict = await start();
  for (const number of [0, 2])
    await t.rejects(strict.store.get([keyOf(number)]), { code: 'RECORD_UNREADABLE' });
  await t.rejects(strict.store.scan({}, ALL), { code: 'RECORD_UNREADABLE' });
  t.same(await strict.store.get([keyOf(4)]), [VALUE], 'an index page has a second copy');
  t.equal(strict.errors.length, 3);

  let reports = 0;
  const lenient = await start({ onDamage: () => reports++ });
  t.strictSame(
    (await lenient.store.scan({}, ALL)).map(([key]) => key),
    range(100).slice(4).map(keyOf),
  );
  t.strictSame([reports, lenient.errors.length], [3, 3]);
});

t.test('a read that shows nothing is an outage, and not a missing key', async (t) => {
  const { start, records } = await filled(100, (index) => index, { sizes: TINY });
  records()[0].endOffset = 0;
  const { store } = await start({ onDamage: () => t.fail('this is no damage') });
  await t.rejects(store.get([keyOf(0)]), { code: 'UNAVAILABLE' });
});
