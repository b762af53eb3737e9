import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { Heap } from '../../dist/src/lib/heap.js';
import { property } from '../actors/topics/property.js';

property(
  t,
  'a heap gives the lowest priority first, and the oldest of equals, whatever was removed',
  [fc.array(fc.tuple(fc.constantFrom('add', 'add', 'remove'), fc.nat(20)), { size: 'large' })],
  (steps) => {
    const heap = new Heap();
    const entries = [];
    const sorted = () => entries.toSorted((a, b) => a.priority - b.priority);
    for (const [index, [step, number]] of steps.entries()) {
      if (step === 'add') entries.push(heap.add(index, number));
      else entries.splice(number, 1)[0]?.remove();
      assert.equal(heap.first, sorted()[0]?.value);
    }
    for (const entry of sorted()) {
      assert.equal(heap.first, entry.value);
      entry.remove();
    }
    assert.equal(heap.size, 0);
  },
  50,
);
