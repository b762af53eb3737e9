import { crc32 } from 'node:zlib';
import type { MeshError } from '../../model/errors.js';
import type { LogBounds } from '../ports/log-bounds.js';
import { damaged } from './files.js';
import { bufferToKeyValue, CHECKSUM_BYTES, keyValueToBuffer, LAST, rawRange } from './table.js';

export interface LogHead extends LogBounds {
  readonly epoch: number;
  /** Stands for the log's long name in the key of each record. */
  readonly id: number;
  /** The records before this offset are from layout 1, whose keys have no checksum. */
  readonly checkedFrom: number;
}

/** All but the bytes is in the key, so that seeking and trimming never touch a record's pages. */
export interface RecordKey {
  readonly endOffset: number;
  readonly firstOffset: number;
  readonly timeMs: number;
  readonly firstByte: number;
}

/** Five numbers of nine bytes, with a byte between each two. */
const NUMBERS_BYTES = 49;

export function encodeKey(id: number, key: RecordKey): Buffer {
  const numbers = keyValueToBuffer([id, key.endOffset, key.firstOffset, key.timeMs, key.firstByte]);
  const raw = Buffer.allocUnsafe(NUMBERS_BYTES + CHECKSUM_BYTES);
  raw.set(numbers);
  raw.writeUInt32BE(crc32(numbers), NUMBERS_BYTES);
  return raw;
}

/** Undefined if the key is damaged. */
export function decodeKey(head: Pick<LogHead, 'checkedFrom'>, raw: Buffer): RecordKey | undefined {
  const numbers = raw.subarray(0, NUMBERS_BYTES);
  const isChecked = raw.length === NUMBERS_BYTES + CHECKSUM_BYTES;
  if (isChecked ? raw.readUInt32BE(NUMBERS_BYTES) !== crc32(numbers) : raw.length !== NUMBERS_BYTES)
    return undefined;
  try {
    const [, endOffset, firstOffset, timeMs, firstByte] = bufferToKeyValue(numbers) as Numbers;
    const isSound = isChecked || (Number.isInteger(endOffset) && endOffset <= head.checkedFrom);
    return isSound ? { endOffset, firstOffset, timeMs, firstByte } : undefined;
  } catch {
    return undefined;
  }
}

type Numbers = [number, number, number, number, number];

/** From the record that holds the offset. */
export function rangeFrom({ id }: Pick<LogHead, 'id'>, offset: number, limit?: number) {
  return rawRange({ start: [id, offset + 1], end: [id, LAST], limit });
}

/** What a head says of the oldest record, which is the given one or none. */
export function startAt(key: RecordKey | undefined, end: Pick<LogHead, 'endOffset' | 'endByte'>) {
  return {
    firstOffset: key?.firstOffset ?? end.endOffset,
    firstByte: key?.firstByte ?? end.endByte,
    oldestMs: key?.timeMs ?? Infinity,
  };
}

export function brokenLog(path: string, actor: string, offset: number): MeshError {
  return damaged(path, `the key of offset ${offset} in the log of ${actor} is wrong or missing`);
}
