import { groupBy, range } from '../../lib/collections.js';
import { formatNumber } from '../units.js';

const BAR_WIDTH = 40;
/** The first bucket ends at 2 to this power, in milliseconds. */
const POWER_MIN = -2;

/** By nearest rank. */
export function percentile(values: readonly number[], percent: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil((values.length * percent) / 100) - 1] ?? NaN;
}

/** A line for each doubling of the latency, from the lowest that occurred to the highest. */
export function histogramOf(latenciesMs: readonly number[]): string[] {
  const buckets = groupBy(latenciesMs, (ms) => Math.max(POWER_MIN, Math.ceil(Math.log2(ms))));
  const lowest = Math.min(...buckets.keys());
  const counts = range(Math.max(...buckets.keys()) - lowest + 1).map(
    (step) => buckets.get(lowest + step)?.length ?? 0,
  );
  const most = Math.max(...counts);
  return counts.map((count, step) => {
    const bound = `up to ${formatNumber(2 ** (lowest + step))} ms`;
    const bar = '#'.repeat(Math.ceil((BAR_WIDTH * count) / most));
    return `${bound.padStart(16)} ${formatNumber(count).padStart(9)} ${bar}`.trimEnd();
  });
}
