import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { RetryWindow } from '../../../../dist/src/actors/topics/log/retry-window.js';
import { property } from '../property.js';

const limits = fc.record({
  retryEvents: fc.integer({ min: 1, max: 12 }),
  retryWindowMs: fc.integer({ min: 1, max: 100 }),
});
const pauses = fc.array(fc.constantFrom(0, 0, 1, 7, 40, 250), { maxLength: 60, size: 'max' });

property(
  t,
  'all of one window is remembered, and nothing from beyond two',
  [limits, pauses],
  (limits, pauses) => {
    const { retryEvents, retryWindowMs } = limits;
    const window = new RetryWindow(limits);
    const times = [];
    let nowMs = 0;
    for (const pauseMs of pauses) {
      window.forgetOld((nowMs += pauseMs));
      for (const [offset, atMs] of times.entries()) {
        const windows = Math.max(
          (times.length - offset) / retryEvents,
          (nowMs - atMs) / retryWindowMs,
        );
        if (windows <= 1) assert.equal(window.find([offset, 7]), offset);
        if (windows > 2) assert.equal(window.find([offset, 7]), undefined);
        assert.equal(window.find([offset, 8]), undefined, 'half a digest is no match');
      }
      window.add([times.length, 7], times.length, nowMs);
      times.push(nowMs);
    }
  },
);

t.test('digests that want the same slot are all found, as the table grows', async (t) => {
  const window = new RetryWindow({ retryEvents: 1000, retryWindowMs: 1 });
  const offsets = Array.from({ length: 300 }, (_, offset) => offset);
  const digestOf = (offset) => [(offset + 1) * 2 ** 32 - 1, offset];
  for (const offset of offsets) window.add(digestOf(offset), offset, 0);
  t.strictSame(
    offsets.map((offset) => window.find(digestOf(offset))),
    offsets,
  );
});
