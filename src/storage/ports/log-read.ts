import { MeshError } from '../../model/errors.js';
import type { EventLog, LogRecord } from './event-log.js';

/** Storage has not shown what a log is known to hold. That is an outage, and never a loss. */
export function incompleteRead(log: string, offset: number): MeshError {
  return new MeshError(
    'UNAVAILABLE',
    `storage did not return offset ${offset} of ${log}; try again`,
  );
}

/**
 * Reads from an offset that the caller knows to be in the log. The first record holds that offset,
 * and each of the others continues the one before it.
 */
export async function readFrom(
  log: Pick<EventLog, 'read'>,
  actor: string,
  offset: number,
  maxBytes: number,
): Promise<{ records: LogRecord[]; nextOffset: number }> {
  const records = await log.read(actor, offset, maxBytes);
  let nextOffset = offset;
  for (const { firstOffset, endOffset } of records) {
    if (firstOffset > nextOffset || endOffset <= nextOffset)
      throw incompleteRead(actor, nextOffset);
    nextOffset = endOffset;
  }
  if (nextOffset === offset) throw incompleteRead(actor, offset);
  return { records, nextOffset };
}

/** A record that fails its check is damaged only if a second read gives the same bytes. */
export async function confirmDamage(
  log: Pick<EventLog, 'read'>,
  actor: string,
  { firstOffset, bytes }: LogRecord,
): Promise<void> {
  const [again] = (await readFrom(log, actor, firstOffset, 1)).records;
  if (!again || Buffer.compare(again.bytes, bytes) !== 0) throw incompleteRead(actor, firstOffset);
}
