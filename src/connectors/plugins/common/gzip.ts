import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { ignore } from '../../../lib/async.js';

export class InvalidGzip extends Error {}

/** zlib drops the chunk in which it meets damage, so a larger chunk is faster and loses more. */
export async function* inflated(
  chunks: AsyncIterable<Uint8Array>,
  chunkSize = 16 * 1024,
): AsyncGenerator<Buffer, void> {
  try {
    // Reading the last stream throws the error of either.
    yield* pipeline(chunks, createGunzip({ chunkSize }), ignore);
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    if (code !== 'Z_DATA_ERROR' && code !== 'Z_BUF_ERROR') throw cause;
    throw new InvalidGzip(`not valid gzip: ${message}`, { cause });
  }
}
