import { asBuffer } from '../../../lib/json/text.js';
import { linesOf, wholeLinesIn } from '../common/lines.js';

/** Bounds the memory. Of a longer segment, only the start is kept. */
export const SEGMENT_BYTES_MAX = 8 * 1024 * 1024;
const KEPT_BYTES = 1024;

/** A line, or a whole object. */
export interface Segment {
  readonly start: number;
  /** Where the next one starts. */
  readonly end: number;
  readonly bytes: Buffer;
  readonly isTruncated: boolean;
}

/** Splits bytes that begin at `start` into lines that are not empty, or else yields them as one. */
export async function* segmentsOf(
  chunks: AsyncIterable<Uint8Array>,
  start: number,
  isByLines: boolean,
): AsyncGenerator<Segment> {
  let parts: Buffer[] = [];
  let length = 0;
  const add = (part: Buffer) => {
    if (length <= SEGMENT_BYTES_MAX) parts.push(part);
    length += part.length;
  };
  const take = (separatorBytes: number): Segment => {
    const isTruncated = length > SEGMENT_BYTES_MAX;
    const bytes = Buffer.concat(parts, isTruncated ? KEPT_BYTES : length);
    const segment = { start, end: start + length + separatorBytes, bytes, isTruncated };
    [start, parts, length] = [segment.end, [], 0];
    return segment;
  };

  let chunkStart = start;
  for await (const chunk of chunks) {
    const bytes = asBuffer(chunk);
    if (!isByLines) {
      add(bytes);
      if (length > SEGMENT_BYTES_MAX) break;
      continue;
    }
    const startsWithLineEnd = wholeLinesIn(bytes.subarray(0, 1)) > 0;
    if (length > 0 && startsWithLineEnd) yield take(1);
    for (const [from, to] of linesOf(bytes)) {
      if (length === 0) start = chunkStart + from;
      add(bytes.subarray(from, to));
      if (to < bytes.length) yield take(1);
    }
    chunkStart += bytes.length;
  }
  if (length > 0 || !isByLines) yield take(0);
}
