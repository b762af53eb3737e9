import { crc32 } from 'node:zlib';

// A stored value is the MessagePack array [2, checksum, version, content], whose checksum is the
// CRC-32 of the bytes after it. Release 0.1.0 stored [version, content]. It takes the 2 for a
// version that is too new, and the first bytes of the two arrays differ in more than one bit.

const HEADER = [0x94, 0x02, 0xce];
const CHECKSUM_AT = HEADER.length;
const CHECKED_FROM = CHECKSUM_AT + 4;
const PAIR = 0x92;

/** Whether it is [version, content], with no checksum. */
export function isUnchecked(stored: Uint8Array): boolean {
  return stored[0] === PAIR;
}

/** Turns a packed [version, content] into the value to store. */
export function addChecksum(pair: Uint8Array): Buffer {
  const stored = Buffer.allocUnsafe(CHECKED_FROM - 1 + pair.length);
  stored.set(pair, CHECKED_FROM - 1);
  stored.set(HEADER);
  stored.writeUInt32BE(crc32(stored.subarray(CHECKED_FROM)), CHECKSUM_AT);
  return stored;
}

export function matchesChecksum(stored: Uint8Array): boolean {
  if (stored.length <= CHECKED_FROM || HEADER.some((byte, at) => stored[at] !== byte)) return false;
  const bytes = Buffer.from(stored.buffer, stored.byteOffset, stored.length);
  return bytes.readUInt32BE(CHECKSUM_AT) === crc32(bytes.subarray(CHECKED_FROM));
}

/**
 * Mixes a key into a value's checksum, or takes it out again. Under another key the value then
 * does not match.
 */
export function toggleKey(stored: Uint8Array, key: string): Uint8Array {
  if (stored.length <= CHECKED_FROM || isUnchecked(stored)) return stored;
  const copy = Buffer.from(stored);
  copy.writeInt32BE(copy.readInt32BE(CHECKSUM_AT) ^ crc32(key), CHECKSUM_AT);
  return copy;
}
