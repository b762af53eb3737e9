import t from 'tap';
import { Ledger } from '../../dist/src/connectors/plugins/s3/ledger.js';
import { range } from '../../dist/src/model/collections.js';

const SETTINGS = { bucket: 'b', order: 'time', lateMs: 5000 };
const LONG_AFTER_MS = 1e9;

const object = (key, timeMs, etag = 'e') => ({ key: String(key), timeMs, etag, size: 1 });

/** One poll by a run of its own, so that only the position carries over. */
async function poll(position, listing, nowMs = LONG_AFTER_MS, settings = SETTINGS) {
  const ledger = new Ledger(settings, position);
  const keys = [];
  for (const each of (await ledger.survey(listing)).unread) {
    if (!ledger.hasRoomFor(each, nowMs)) break;
    ledger.finish(each);
    keys.push(each.key);
  }
  return { keys, position: ledger.position };
}

t.test('a late object is found until 1,000 newer ones have passed it', async (t) => {
  const late = object('late', 0);
  const newer = range(1001).map((n) => object(n, 1 + n));
  const inTime = await poll(undefined, newer.slice(0, 1000));
  const found = await poll(inTime.position, [late, ...newer]);
  t.strictSame(found.keys, ['late', '1000']);
  t.strictSame((await poll(found.position, [late, ...newer])).keys, []);
  const tooLate = await poll(undefined, newer);
  t.strictSame((await poll(tooLate.position, [late, ...newer])).keys, []);
});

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
    t.ok(step.keys.length <= 10_000 && step.position.length < 20_000);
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
  const ledger = new Ledger(SETTINGS, undefined);
  ledger.advance(large, 42);
  const next = new Ledger(SETTINGS, ledger.position);
  await next.survey([object('late', 1), large]);
  next.advance(object('late', 1), 7);
  t.equal(next.offsetIn(large), 42);
  t.equal(next.offsetIn(object('large', 10, 'other')), 0);
  await next.survey([]);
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
