import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import {
  firstOutside,
  withOffsets,
} from '../../../../dist/src/actors/topics/partition/offset-ranges.js';
import { property } from '../property.js';

const batches = fc.array(fc.array(fc.nat(40)));

property(
  t,
  'ranges hold what a set holds from the floor on, as compactly as can be',
  [batches, fc.nat(20)],
  (batches, floor) => {
    const ranges = batches.reduce((before, offsets) => withOffsets(before, offsets, floor), []);
    const set = new Set(batches.flat());
    for (let offset = floor; offset <= 41; offset++) {
      let expected = offset;
      while (set.has(expected)) expected += 1;
      assert.equal(firstOutside(ranges, offset), expected);
    }
    const bounds = ranges.flat();
    assert(bounds.every((bound, index) => index === 0 || bound > bounds[index - 1]));
    assert(ranges.every(([, end]) => end > floor));
  },
);
