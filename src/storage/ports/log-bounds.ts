import type { LogExtent } from './event-log.js';

/** What a back end stores of the two ends of a log. */
export interface LogBounds extends Omit<LogExtent, 'bytes'> {
  /** Counted over all that was ever appended. */
  readonly firstByte: number;
  readonly endByte: number;
}

export function extentOf(bounds: LogBounds): LogExtent {
  const { firstOffset, endOffset, firstByte, endByte, oldestMs, newestMs } = bounds;
  return { firstOffset, endOffset, bytes: endByte - firstByte, oldestMs, newestMs };
}
