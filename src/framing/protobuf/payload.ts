import protobuf, { type Type } from 'protobufjs';
import { cleaned, FramingError, isStackOverflow } from '../errors.js';
import { exceeded } from '../limits.js';
import type { ReadPayload } from '../schema.js';
import { type Render, TOO_DEEP } from './render.js';
import { decodeFields } from './wire.js';

const { Reader } = protobuf;

/** The library's limit on depth is the whole process's, so it is changed only during a read. */
export function payloadReader(type: Type, render: Render): ReadPayload {
  return (payload, limits) => {
    const { recursionLimit } = Reader;
    // It does not count the outermost message.
    Reader.recursionLimit = limits.maxDepth - 1;
    try {
      return render(decodeFields(type, payload), limits.maxDepth);
    } catch (error) {
      const cause = cleaned(error);
      if (cause.message === TOO_DEEP || isStackOverflow(error)) throw exceeded(limits, 'maxDepth');
      // A few of its messages end in a value, after a colon.
      cause.message = cause.message.split(':', 1)[0] ?? '';
      cause.stack = undefined;
      throw new FramingError('BAD_PAYLOAD', `the payload is not a ${type.name}: ${cause.message}`, {
        cause,
      });
    } finally {
      Reader.recursionLimit = recursionLimit;
    }
  };
}
