import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { ignore } from '../../../lib/async.js';

export class InvalidGzip extends Error {}

export async function* inflated(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer, void> {
  try {
    // Reading the last stream throws the error of either.
    yield* pipeline(chunks, createGunzip({ chunkSize: 64 * 1024 }), ignore);
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    if (code !== 'Z_DATA_ERROR' && code !== 'Z_BUF_ERROR') throw cause;
    throw new InvalidGzip(`not valid gzip: ${message}`, { cause });
  }
}
