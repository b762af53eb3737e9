import type { LoggedEvent, PartitionLog } from './partition-log.js';

export type ReadableLog = Pick<PartitionLog, 'extent' | 'reader'>;

/** The events within so many offsets after each of the starts, a page at a time. */
export async function* readAfter(
  log: ReadableLog,
  starts: readonly number[],
  offsetsMax: number,
): AsyncGenerator<readonly LoggedEvent[]> {
  let offset = 0;
  for (const start of starts.toSorted((a, b) => a - b)) {
    const end = Math.min(log.extent.endOffset, start + offsetsMax);
    offset = Math.max(offset, start, log.extent.firstOffset);
    while (offset < end) {
      const { events, nextOffset } = await log.reader.scan(offset, Infinity);
      yield events;
      offset = Math.max(nextOffset, log.extent.firstOffset);
    }
  }
}
