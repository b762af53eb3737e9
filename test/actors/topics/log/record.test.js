import assert from 'node:assert/strict';
import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import t from 'tap';
import { decodeRecord, encodeRecord } from '../../../../dist/src/actors/topics/log/record.js';
import { property } from '../property.js';

const half = fc.integer({ min: 0, max: 2 ** 48 - 1 });
const events = fc.array(
  fc.record({
    json: fc.uint8Array({ maxLength: 300 }),
    key: fc.option(fc.string({ unit: 'grapheme' })),
    digest: fc.tuple(half, half),
    expiresAtMs: fc.option(fc.maxSafeInteger()),
    note: fc.constantFrom(undefined, { kind: 'replay', subscriptionId: 's' }),
  }),
  { minLength: 1 },
);

property(
  t,
  'a record gives back its events, wherever in a buffer it lies',
  [events, half, fc.nat(9)],
  (events, firstOffset, padding) => {
    const { record, events: views } = encodeRecord(firstOffset, 5, events);
    const bytes = Uint8Array.from([...new Uint8Array(padding), ...record.bytes]).subarray(padding);
    const expected = events.map((event, index) => ({
      ...event,
      offset: firstOffset + index,
      timeMs: 5,
      expiresAtMs: event.expiresAtMs ?? Infinity,
    }));
    assert.equal(record.endOffset, firstOffset + events.length);
    for (const found of [views, decodeRecord({ ...record, bytes })]) {
      assert.deepEqual(
        found.map((event) => ({ ...event })),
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
    const { record } = encodeRecord(0, 0, events);
    const at = place % record.bytes.length;
    const flipped = record.bytes.map((byte, index) => (index === at ? byte ^ (1 << bit) : byte));
    for (const bytes of [flipped, record.bytes.subarray(0, at)]) {
      assert.throws(() => decodeRecord({ ...record, bytes }), { code: 'RECORD_UNREADABLE' });
    }
  },
);

t.test('version 1 stays readable, and a later version is refused as such', (t) => {
  const stored = (version) => {
    const table = `92${version}919502a16b920102c0c0`;
    const bytes = Buffer.from(`000000000000000c${table}7b7d`, 'hex');
    bytes.writeUInt32BE(crc32(bytes.subarray(4)));
    return { firstOffset: 3, endOffset: 4, timeMs: 9, bytes };
  };
  const [event] = decodeRecord(stored('01'));
  t.has(event, { offset: 3, key: 'k', digest: [1, 2], expiresAtMs: Infinity });
  t.equal(Buffer.from(event.json).toString(), '{}');
  t.throws(() => decodeRecord(stored('02')), { code: 'FORMAT_TOO_NEW' });
  t.end();
});
