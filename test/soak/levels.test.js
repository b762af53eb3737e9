import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { levelsOf } from './levels.js';

const isLevel = (heapAt) =>
  levelsOf(
    range(90).map((index) => ({ heapMb: heapAt(index) })),
    'heapMb',
  ).isLevel;

t.test('a soak passes a warm-up and spikes, and fails a leak', async (t) => {
  t.ok(isLevel((index) => 20 + Math.min(index, 30)));
  t.ok(isLevel((index) => (index > 60 && index % 5 === 0 ? 500 : 50)));
  t.notOk(isLevel((index) => 50 + index / 5));
  t.notOk(isLevel(() => NaN));
});
