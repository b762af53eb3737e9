import { partitionPoint } from '../../../lib/collections.js';

/** A set of offsets as sorted ranges that do not touch, each from its first to past its last. */
export type OffsetRanges = readonly (readonly [first: number, end: number])[];

/** The first offset at or after the given one that is not in the set. */
export function firstOutside(ranges: OffsetRanges, offset: number): number {
  const at = partitionPoint(ranges, ([, end]) => end <= offset);
  const [first, end] = ranges[at] ?? [Infinity, Infinity];
  return first <= offset ? end : offset;
}

/** Adds offsets, and forgets the ranges that lie wholly before `floor`. */
export function withOffsets(
  ranges: OffsetRanges,
  offsets: readonly number[],
  floor: number,
): OffsetRanges {
  const all = [...ranges, ...offsets.map((offset) => [offset, offset + 1] as const)];
  const merged: [number, number][] = [];
  for (const [first, end] of all.sort((a, b) => a[0] - b[0])) {
    const last = merged.at(-1);
    if (last && first <= last[1]) last[1] = Math.max(last[1], end);
    else if (end > floor) merged.push([first, end]);
  }
  return merged;
}
