import { isUtf8 } from 'node:buffer';
import type { SourceRecord } from '../../../index.js';
import type { CsvLayout } from '../position.js';

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;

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

/** The length of the bytes up to their last line end, of whichever kind. */
export function wholeLinesIn(bytes: Buffer): number {
  return Math.max(bytes.lastIndexOf(LINE_FEED), bytes.lastIndexOf(CARRIAGE_RETURN)) + 1;
}

/** The length of the bytes up to the first line that starts with a NUL. */
export function beforeNulLine(bytes: Buffer): number {
  for (let at = bytes.indexOf(0); at >= 0; at = bytes.indexOf(0, at + 1))
    if (bytes[at - 1] === LINE_FEED || bytes[at - 1] === CARRIAGE_RETURN) return at;
  return bytes.length;
}

/** Where each line starts and ends. A CR and an LF end one each, so between the two is an empty one. */
export function* linesOf(bytes: Buffer): Generator<[start: number, end: number]> {
  const next = (byte: number, from: number) => {
    const at = bytes.indexOf(byte, from);
    return at < 0 ? bytes.length : at;
  };
  let [feed, carriageReturn] = [-1, -1];
  for (let start = 0; start < bytes.length;) {
    if (feed < start) feed = next(LINE_FEED, start);
    if (carriageReturn < start) carriageReturn = next(CARRIAGE_RETURN, start);
    const end = Math.min(feed, carriageReturn);
    if (end > start) yield [start, end];
    start = end + 1;
  }
}

/** The row to set aside, unless the bytes are UTF-8. */
export function notText(bytes: Buffer, start: number): FileRow | undefined {
  return isUtf8(bytes)
    ? undefined
    : { start, data: bytes, fault: 'it is not UTF-8; save the file as UTF-8' };
}

/** The length of the byte-order mark. Throws for the marks and the zeros of UTF-16. */
export function byteOrderMarkIn(head: Buffer): number {
  const start = head.toString('hex', 0, 4);
  if (/^(?:fffe|feff|(?!00)..00..00|00(?!00)..00)/.test(start))
    throw new Error('the file is UTF-16; save it as UTF-8');
  if (start === '504b0304')
    throw new Error('the file is a workbook or an archive; save it as CSV or text');
  return start.startsWith('efbbbf') ? 3 : 0;
}

/** The offset after so many lines, if they are all there. */
export function afterLines(head: Buffer, from: number, count: number): number | undefined {
  const match = new RegExp(`^(?:[^\\r\\n]*(?:\\r\\n|\\r(?!\\n)|\\n)){${count}}`).exec(
    head.toString('latin1', from),
  );
  return match ? from + match[0].length : undefined;
}
