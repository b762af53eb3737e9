import fc from 'fast-check';
import t from 'tap';
import { BucketProgress } from '../../../../dist/src/connectors/plugins/s3/progress.js';
import { ReadRanges } from '../../../../dist/src/connectors/plugins/s3/read-ranges.js';
import { range } from '../../../../dist/src/lib/collections.js';

const SETTINGS = { bucket: 'b', order: 'time', lateMs: 5000 };
const LONG_AFTER_MS = 1e9;

const object = (key, timeMs, etag = 'e') => ({ key: String(key), timeMs, etag, size: 1 });

/** One poll by a run of its own, so that only the position carries over. */
async function poll(position, listing, nowMs = LONG_AFTER_MS, settings = SETTINGS) {
  const progress = new BucketProgress(settings, position);
  const keys = [];
  for (const each of (await progress.findUnread(listing)).unread) {
    if (!progress.hasRoomFor(each, nowMs)) break;
    progress.finish(each);
    keys.push(each.key);
  }
  return { keys, position: progress.position };
}

/** Five objects in each second, as a store with whole seconds lists them. */
const MANY = range(6000).map((n) => object(`k${n}`, 1e6 + 1000 * Math.floor(n / 5)));
const { position: AFTER_MANY } = await poll(undefined, MANY);

t.test('a late object is found once, however many newer ones have been read', async (t) => {
  const late = [
    object('before all', 0),
    object('a key that sorts first', MANY[2000].timeMs),
    object('k3000', MANY[3000].timeMs, 'overwritten within its second'),
    object('among the recent', MANY[5990].timeMs),
  ];
  const listing = [...late, ...MANY];
  const found = await poll(AFTER_MANY, listing);
  t.strictSame(
    found.keys,
    late.map(({ key }) => key),
  );
  t.strictSame((await poll(found.position, listing)).keys, []);
});

t.test('a deletion neither repeats others nor hides a late object', async (t) => {
  t.strictSame(
    (
      await poll(
        AFTER_MANY,
        MANY.filter((_, n) => n % 100 > 0),
      )
    ).keys,
    [],
  );
  const swapped = await poll(AFTER_MANY, MANY.with(2000, object('late', MANY[2000].timeMs)));
  t.ok(swapped.keys.includes('late') && swapped.keys.length < 20, swapped.keys.join());
});

t.test('while it runs, any mix of deletions and late objects is told exactly', async (t) => {
  const progress = new BucketProgress(SETTINGS, AFTER_MANY);
  await progress.findUnread(MANY);
  const late = range(1000).map((n) => object(`late${n}`, MANY[4 * n].timeMs));
  const { unread, uncertain } = await progress.findUnread([
    ...MANY.filter((_, n) => n % 3 > 0),
    ...late,
  ]);
  t.strictSame([unread, uncertain], [late, 0]);
});

t.test('no mix of late objects, deletions and restarts misses one', async (t) => {
  const step = fc.record({
    late: fc.array(fc.integer({ min: 0, max: 600 }), { maxLength: 30 }),
    deleteEvery: fc.integer({ min: 2, max: 3000 }),
    readMax: fc.nat(40),
    restarts: fc.boolean(),
  });
  const start = MANY.slice(0, 3000);
  const { position } = await poll(undefined, start);
  const check = async (steps) => {
    let [progress, listing] = [new BucketProgress(SETTINGS, position), start];
    const missed = new Set();
    const read = async (readMax) => {
      for (const each of (await progress.findUnread(listing)).unread.slice(0, readMax)) {
        progress.finish(each);
        missed.delete(each);
      }
    };
    for (const [turn, { late, deleteEvery, readMax, restarts }] of steps.entries()) {
      const added = late.map((second, n) => object(`${turn}-${n}`, 1e6 + 1000 * second));
      listing = [...listing.filter((_, n) => n % deleteEvery !== 1), ...added];
      for (const each of added) missed.add(each);
      if (restarts) progress = new BucketProgress(SETTINGS, progress.position);
      await read(readMax);
    }
    await read(Infinity);
    return (
      !listing.some((each) => missed.has(each)) && (await progress.findUnread(listing)).count === 0
    );
  };
  await t.resolves(
    fc.assert(fc.asyncProperty(fc.array(step, { maxLength: 4 }), check), { numRuns: 10 }),
  );
});

t.test('past the ids that it keeps in memory, the sums find a late object', (t) => {
  const ranges = new ReadRanges('', 10);
  const all = range(5000).map((n) => ({ id: 7919 * n, at: n }));
  const list = (objects) => {
    ranges.beginListing();
    return [objects.filter((each) => ranges.isUnread(each)), ranges.endListing().isStale];
  };
  for (const each of all) ranges.add(each);
  t.strictSame(list(all), [[], false]);
  const late = { id: 1, at: 1 };
  t.strictSame(list([...all, late]), [[], true]);
  t.strictSame(list([...all, late]), [[late], false]);
  t.end();
});

t.test(
  'a position that version 0.1 stored repeats nothing, and misses nothing later',
  async (t) => {
    const stored = String.raw`{"scope":"[\"b\",null,\"time\"]","floor":{"timeMs":9000,"key":"9"},"recent":["OFc5r8WjBIYq","Eyrymq_to-Uv"],"begun":[]}`;
    const listing = range(13).map((n) => object(n, 1000 * n));
    const first = await poll(stored, listing);
    t.strictSame(first.keys, ['12']);
    t.strictSame((await poll(first.position, [object('late', 3000), ...listing])).keys, ['late']);
  },
);

t.test('a burst waits, so that it passes nothing which may still appear', async (t) => {
  const burst = range(1500).map((n) => object(`b${n}`, 1000));
  const first = await poll(undefined, burst, 6000);
  t.equal(first.keys.length, 1000);
  const second = await poll(first.position, [object('a', 1000), ...burst], 6001);
  t.strictSame([second.keys[0], second.keys.length], ['a', 501]);
});

t.test('a backlog of any size is read once and in order, with a small position', async (t) => {
  const listing = range(25_000).map((n) => object(n, (n * 7919) % 25_000));
  const keys = [];
  for (
    let step = await poll(undefined, listing);
    step.keys.length > 0;
    step = await poll(step.position, listing)
  ) {
    t.ok(step.keys.length <= 10_000 && step.position.length < 45_000);
    keys.push(...step.keys);
  }
  t.equal(
    keys.join(),
    listing
      .toSorted((a, b) => a.timeMs - b.timeMs)
      .map(({ key }) => key)
      .join(),
  );
});

t.test('an offset inside an object outlasts a late one, but not its own replacement', async (t) => {
  const large = object('large', 10);
  const progress = new BucketProgress(SETTINGS, undefined);
  progress.advance(large, 42);
  const next = new BucketProgress(SETTINGS, progress.position);
  await next.findUnread([object('late', 1), large]);
  next.advance(object('late', 1), 7);
  t.equal(next.offsetIn(large), 42);
  t.equal(next.offsetIn(object('large', 10, 'other')), 0);
  await next.findUnread([]);
  t.strictSame(JSON.parse(next.position).begun, []);
});

t.test('`since` leaves out older objects, and another prefix starts anew', async (t) => {
  const listing = [object('old', 999), object('new', 1000)];
  const since = '1970-01-01T01:00:01+01:00';
  const { keys, position } = await poll(undefined, listing, 0, { ...SETTINGS, since });
  t.strictSame(keys, ['new']);
  t.strictSame((await poll(position, listing, 0, { ...SETTINGS, prefix: 'p' })).keys, [
    'old',
    'new',
  ]);
});
