import { FramingError } from './errors.js';
import type { FramingLimits } from './limits.js';

// The numbers by which a Protobuf frame picks one of its schema's messages.

const VARINT_BYTES_MAX = 5;

export const badIndex = (cause: string) =>
  new FramingError('BAD_MESSAGE_INDEX', `the message index ${cause}`);

/** An unsigned varint of 32 bits, and where it ends. */
export function readVarint(bytes: Uint8Array, start: number): [value: number, end: number] {
  let value = 0;
  for (let length = 0; length < VARINT_BYTES_MAX; length++) {
    const byte = bytes[start + length];
    if (byte === undefined) throw badIndex('is missing or unfinished');
    value += (byte & 0x7f) * 2 ** (7 * length);
    if (byte < 0x80 && value < 2 ** 32) return [value, start + length + 1];
    if (byte < 0x80) break;
  }
  throw badIndex('has more than 32 bits');
}

/** Confluent's: a zigzag count and so many zigzag indexes, where a count of 0 stands for `[0]`. */
export function readIndexArray(
  bytes: Uint8Array,
  start: number,
  limits: FramingLimits,
): [indexes: number[], end: number] {
  let end = start;
  const next = () => {
    const [zigzag, after] = readVarint(bytes, end);
    if (zigzag % 2 === 1) throw badIndex('is negative');
    end = after;
    return zigzag / 2;
  };
  const count = next();
  if (count > limits.maxIndexCount)
    throw badIndex(`has ${count} steps, and maxIndexCount is ${limits.maxIndexCount}`);
  const indexes = count === 0 ? [0] : [];
  while (indexes.length < count) indexes.push(next());
  return [indexes, end];
}
