import { constants } from 'node:buffer';
import { inflateSync } from 'node:zlib';
import { cleaned, FramingError } from '../errors.js';
import { checkLimit, exceeded, type FramingLimits } from '../limits.js';

/** One whole zlib stream, which stops growing at the limit. */
export function inflate(stream: Uint8Array, limits: FramingLimits): Uint8Array {
  const { buffer, engine } = inflateWithInfo(stream, limits);
  checkLimit(limits, 'maxInflatedBytes', buffer.length);
  // zlib ignores what follows its stream.
  const left = stream.length - engine.bytesWritten;
  if (left > 0) throw new FramingError('TRAILING_BYTES', `${left} bytes follow the zlib stream`);
  return buffer;
}

function inflateWithInfo(stream: Uint8Array, limits: FramingLimits) {
  const maxOutputLength = Math.min(Math.max(1, limits.maxInflatedBytes), constants.MAX_LENGTH);
  try {
    return inflateSync(stream, { info: true, maxOutputLength }) as unknown as {
      buffer: Buffer;
      engine: { bytesWritten: number };
    };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE')
      throw exceeded(limits, 'maxInflatedBytes');
    const cause = cleaned(error);
    throw new FramingError('BAD_COMPRESSION', `the zlib stream is damaged: ${cause.message}`, {
      cause,
    });
  }
}
