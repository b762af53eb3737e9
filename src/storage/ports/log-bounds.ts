import type { LogExtent, LogQuery } from './event-log.js';

/** What a back end stores of the two ends of a log. */
export interface LogBounds extends Omit<LogExtent, 'bytes'> {
  /** Counted over all that was ever appended. */
  readonly firstByte: number;
  readonly endByte: number;
}

/** Whether a record is the one that a query names, or comes after it. */
export function matchesQuery(
  query: LogQuery,
  { endByte }: LogBounds,
  { timeMs, firstByte }: { timeMs: number; firstByte: number },
): boolean {
  return 'timeMs' in query ? timeMs >= query.timeMs : endByte - firstByte <= query.lastBytes;
}

export function extentOf(bounds: LogBounds): LogExtent {
  const { firstOffset, endOffset, firstByte, endByte, oldestMs, newestMs } = bounds;
  return { firstOffset, endOffset, bytes: endByte - firstByte, oldestMs, newestMs };
}
