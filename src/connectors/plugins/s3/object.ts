import { isUtf8 } from 'node:buffer';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { ignore } from '../../../model/async.js';
import { messageOf } from '../../../model/errors.js';
import { contentOf, Json, type SourceRecord } from '../../index.js';
import { type Bucket, type Listed, Unreadable } from './bucket.js';
import type { SourceConfig } from './settings.js';
import { type Piece, PIECE_BYTES_MAX, piecesOf } from './pieces.js';

type Format = NonNullable<SourceConfig['format']>;

const BYTE_ORDER_MARK = Buffer.from('\ufeff');
const CARRIAGE_RETURN = 0x0d;

function formatOf(key: string): Format {
  if (/\.(?:jsonl|ndjson)(?:\.gz)?$/i.test(key)) return 'jsonl';
  return /\.(?:txt|log)(?:\.gz)?$/i.test(key) ? 'text' : 'object';
}

/** An object's records from an offset on, each with the offset after it. Those count inflated bytes. */
export async function* recordsOf(
  bucket: Bucket,
  object: Listed,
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
    ? inflated(bucket.read(object, 0), offset)
    : bucket.read(object, offset);
  let end = offset;
  try {
    for await (const piece of piecesOf(chunks, offset, format !== 'object')) {
      const content = contentIn(piece, format);
      end = piece.end;
      if (content) yield { record: { ...attributesAt(piece.start), ...content }, end };
    }
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    yield { record: { ...attributesAt(end), fault: error.message }, end };
  }
}

/** Undefined for an empty line. */
function contentIn(
  { start, bytes, isCut }: Piece,
  format: Format,
): Partial<SourceRecord> | undefined {
  if (isCut) return { data: bytes, fault: `it has more than ${PIECE_BYTES_MAX} bytes` };
  if (format === 'object') return contentOf(bytes);
  const hasMark = start === 0 && bytes.subarray(0, BYTE_ORDER_MARK.length).equals(BYTE_ORDER_MARK);
  const line = bytes.subarray(
    hasMark ? BYTE_ORDER_MARK.length : 0,
    bytes.at(-1) === CARRIAGE_RETURN ? -1 : undefined,
  );
  if (line.length === 0) return undefined;
  if (format === 'text') return { data: isUtf8(line) ? line.toString() : line };
  const content = contentOf(line);
  return content.data instanceof Json ? content : { data: line, fault: 'the line is not JSON' };
}

/** gzip cannot be entered in the middle, so what was read before is inflated again and dropped. */
async function* inflated(
  chunks: AsyncIterable<Uint8Array>,
  skipBytes: number,
): AsyncGenerator<Buffer> {
  try {
    // Reading the last stream throws the error of either.
    for await (const chunk of pipeline(chunks, createGunzip(), ignore) as AsyncIterable<Buffer>) {
      if (skipBytes < chunk.length) yield chunk.subarray(skipBytes);
      skipBytes = Math.max(0, skipBytes - chunk.length);
    }
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    if (code !== 'Z_DATA_ERROR' && code !== 'Z_BUF_ERROR') throw cause;
    throw new Unreadable(`the object is not valid gzip: ${messageOf(cause)}`, { cause });
  }
}
