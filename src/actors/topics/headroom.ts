import type { Pull } from './protocol.js';

// No key may fill a consumer's window, or the next key would have to wait for its ack.

/** The part of a window that is kept for keys which have no event out. */
export function headroomOf(window: number): number {
  return Math.floor(window / 16);
}

/** How many events one key may have out. It matters in a window that is too small for headroom. */
export function keyMaxOf({ limit }: Pick<Pull, 'limit'>): number {
  return limit - 1;
}

/** A key that has events out gets more only while the cursor has fewer than this open for the consumer. */
export function keyWindowOf({
  limit,
  openElsewhere,
}: Pick<Pull, 'limit' | 'openElsewhere'>): number {
  return limit - headroomOf(limit) - openElsewhere;
}
