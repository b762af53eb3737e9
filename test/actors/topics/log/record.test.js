import assert from 'node:assert/strict';
import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import t from 'tap';
import { eventsOf, toBatches } from '../../../../dist/src/actors/topics/log/batch.js';
import { OpenRecord } from '../../../../dist/src/actors/topics/log/record.js';
import { property } from '../property.js';

const half = fc.integer({ min: 0, max: 2 ** 48 - 1 });
const events = fc.array(
  fc.record({
    json: fc.uint8Array({ maxLength: 300 }),
    key: fc.option(fc.string({ unit: 'grapheme' })),
    digest: fc.tuple(half, half),
    expiresAtMs: fc.option(fc.maxSafeInteger()),
    trace: fc.option(fc.string()),
    note: fc.constantFrom(undefined, { kind: 'replay', subscriptionId: 's' }),
  }),
  { minLength: 1 },
);

property(
  t,
  'a record gives back its events, wherever in a buffer it lies',
  [events, half, fc.nat(9)],
  (events, firstOffset, padding) => {
    const batches = [events.slice(0, padding), events.slice(padding)].flatMap(toBatches);
    const fresh = OpenRecord.of(firstOffset, 5, batches);
    const record = fresh.stored;
    const bytes = Uint8Array.from([...new Uint8Array(padding), ...record.bytes]).subarray(padding);
    const expected = events.map((event, index) => ({
      ...event,
      offset: firstOffset + index,
      timeMs: 5,
      expiresAtMs: event.expiresAtMs ?? Infinity,
    }));
    assert.equal(record.endOffset, firstOffset + events.length);
    for (const found of [fresh, OpenRecord.open({ ...record, bytes })]) {
      assert.deepEqual(
        found.events().map(({ offset, timeMs, json, key, digest, expiresAtMs, note, trace }) => {
          return { offset, timeMs, json, key, digest, expiresAtMs, note, trace };
        }),
        expected,
      );
    }
  },
);

property(
  t,
  'a flipped bit or a missing end is noticed',
  [events, fc.nat(), fc.nat(7)],
  (events, place, bit) => {
    const record = OpenRecord.of(0, 0, toBatches(events)).stored;
    const at = place % record.bytes.length;
    const flipped = record.bytes.map((byte, index) => (index === at ? byte ^ (1 << bit) : byte));
    for (const bytes of [flipped, record.bytes.subarray(0, at)]) {
      assert.throws(() => OpenRecord.open({ ...record, bytes }), { code: 'RECORD_UNREADABLE' });
    }
  },
);

t.test('batches keep the order, and pass 64 KiB only with a single event', async (t) => {
  const sizes = [40_000, 25_536, 1, 70_000, 2];
  const given = sizes.map((size, index) => {
    const json = Buffer.alloc(size, index);
    return {
      json,
      key: `k${index}`,
      digest: [index, 1],
      expiresAtMs: null,
      note: undefined,
      trace: null,
    };
  });
  const batches = toBatches(given);
  t.strictSame(
    batches.map(({ table }) => table.lengths),
    [[40_000, 25_536], [1], [70_000], [2]],
  );
  t.doesNotThrow(() => assert.deepEqual(batches.flatMap(eventsOf), given));
});

t.test('version 1 stays readable, and a later version is refused as such', (t) => {
  const stored = (version) => {
    const columns = 'a76c656e677468739102a46b65797391a16ba764696765737473920102';
    const table = `92${version}86${columns}a8657870697269657391c0a56e6f74657391c0a674726163657391c0`;
    const bytes = Buffer.from(`000000000000003c${table}7b7d`, 'hex');
    bytes.writeUInt32BE(crc32(bytes.subarray(4)));
    return { firstOffset: 3, endOffset: 4, timeMs: 9, bytes };
  };
  const [event] = OpenRecord.open(stored('01')).events();
  t.strictSame(
    [event.offset, event.key, event.digest, event.expiresAtMs],
    [3, 'k', [1, 2], Infinity],
  );
  t.equal(Buffer.from(event.json).toString(), '{}');
  t.throws(() => OpenRecord.open(stored('02')), { code: 'FORMAT_TOO_NEW' });
  t.end();
});
