import { isUtf8 } from 'node:buffer';
import { messageOf } from '../../../lib/errors.js';
import { contentOf, Json, type SourceRecord } from '../../index.js';
import { inflated, InvalidGzip } from '../common/gzip.js';
import { byteOrderMarkIn } from '../common/lines.js';
import { type S3Bucket, type ListedObject, UnreadableObject } from './bucket.js';
import { type Segment, SEGMENT_BYTES_MAX, segmentsOf } from './segments.js';
import type { SourceConfig } from './settings.js';

type ObjectFormat = NonNullable<SourceConfig['format']>;

function formatOf(key: string): ObjectFormat {
  if (/\.(?:jsonl|ndjson)(?:\.gz)?$/i.test(key)) return 'jsonl';
  return /\.(?:txt|log)(?:\.gz)?$/i.test(key) ? 'text' : 'object';
}

/** An object's records from an offset on, each with the offset after it. Offsets count inflated bytes. */
export async function* recordsOf(
  bucket: S3Bucket,
  object: ListedObject,
  offset: number,
  format = formatOf(object.key),
): AsyncGenerator<{ record: SourceRecord; end: number }> {
  const { key, etag, timeMs } = object;
  const attributesAt = (start: number) => ({
    id: `${key}:${etag.replaceAll('"', '')}:${start}`,
    key,
    subject: key,
    time: new Date(timeMs).toISOString(),
  });
  const chunks = /\.gz$/i.test(key)
    ? inflatedFrom(bucket.read(object, 0), offset)
    : bucket.read(object, offset);
  let end = offset;
  try {
    for await (const segment of segmentsOf(chunks, offset, format !== 'object')) {
      const content = contentIn(segment, format);
      end = segment.end;
      if (content) yield { record: { ...attributesAt(segment.start), ...content }, end };
    }
  } catch (error) {
    if (!(error instanceof UnreadableObject || error instanceof InvalidGzip)) throw error;
    const fault = error instanceof InvalidGzip ? `the object is ${error.message}` : error.message;
    yield { record: { ...attributesAt(end), fault }, end };
  }
}

/** Undefined for a blank line. */
function contentIn(
  { start, bytes, isTruncated }: Segment,
  format: ObjectFormat,
): Partial<SourceRecord> | undefined {
  if (isTruncated) return { data: bytes, fault: `it has more than ${SEGMENT_BYTES_MAX} bytes` };
  if (format === 'object') return contentOf(bytes);
  const line = start === 0 ? withoutByteOrderMark(bytes) : bytes;
  const content =
    format === 'text' ? { data: isUtf8(line) ? line.toString() : line } : contentOf(line);
  if (typeof content.data === 'string' && content.data.trim() === '') return undefined;
  if (format === 'text' || content.data instanceof Json) return content;
  return { data: line, fault: 'the line is not JSON' };
}

function withoutByteOrderMark(firstLine: Buffer): Buffer {
  try {
    return firstLine.subarray(byteOrderMarkIn(firstLine));
  } catch (cause) {
    throw new UnreadableObject(messageOf(cause), { cause });
  }
}

/** gzip cannot be entered in the middle, so what was read before is inflated again and dropped. */
async function* inflatedFrom(chunks: AsyncIterable<Uint8Array>, skipBytes: number) {
  for await (const chunk of inflated(chunks)) {
    if (skipBytes < chunk.length) yield chunk.subarray(skipBytes);
    skipBytes = Math.max(0, skipBytes - chunk.length);
  }
}
