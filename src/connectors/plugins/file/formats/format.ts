import { isUtf8 } from 'node:buffer';
import type { SourceRecord } from '../../../index.js';
import type { CsvLayout } from '../position.js';

export interface FileRow extends Pick<SourceRecord, 'data' | 'isEvent' | 'fault' | 'key'> {
  /** Where it starts among the bytes that were read. */
  readonly start: number;
}

/** How one file is read. */
export interface FileFormat {
  /** What comes before the first record, such as a byte-order mark and a header. */
  readonly preambleBytes: number;
  readonly layout?: CsvLayout;
  /** The rows of bytes that start and end with a line, and how many bytes they take. */
  read(lines: Buffer): { rows: FileRow[]; length: number };
  /** Whether a row shows by itself that none of it is missing. */
  isWhole(row: FileRow): boolean;
}

/** The row to set aside, unless the bytes are UTF-8. */
export function notText(bytes: Buffer, start: number): FileRow | undefined {
  return isUtf8(bytes)
    ? undefined
    : { start, data: bytes, fault: 'it is not UTF-8; save the file as UTF-8' };
}
