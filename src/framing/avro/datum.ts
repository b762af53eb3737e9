import { isUtf8 } from 'node:buffer';
import { FramingError } from '../errors.js';
import { exceeded, type FramingLimits } from '../limits.js';

const INT_BYTES_MAX = 5;
const LONG_BYTES_MAX = 10;
/** A varint of up to so many bytes fits a number exactly. */
const NUMBER_BYTES_MAX = 7;
/** How many fields that take no bytes are allowed per item of `maxItems`. A schema could nest billions. */
const ZERO_BYTE_FIELDS_PER_ITEM = 4;

/** Avro's primitives, read from one datum. It trusts no length and no count. */
export class Datum {
  at = 0;
  readonly #bytes: Buffer;
  readonly #limits: FramingLimits;
  #depth = 0;
  #items = 0;
  #zeroByteFields = 0;

  constructor(bytes: Uint8Array, limits: FramingLimits) {
    this.#bytes = Buffer.isBuffer(bytes)
      ? bytes
      : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    this.#limits = limits;
  }

  get left(): number {
    return this.#bytes.length - this.at;
  }

  fail(cause: string): never {
    throw new FramingError('BAD_PAYLOAD', `the Avro datum has ${cause} before byte ${this.at}`);
  }

  boolean(): boolean {
    const byte = this.#byte();
    return byte > 1 ? this.fail('a boolean that is neither 0 nor 1') : byte === 1;
  }

  int(): number {
    const start = this.at;
    const value = this.long();
    if (typeof value === 'number' && value === (value | 0) && this.at - start <= INT_BYTES_MAX)
      return value;
    return this.fail('an int of more than 32 bits');
  }

  /** A bigint only where a number would not be exact. */
  long(): number | bigint {
    let byte = this.#byte();
    if (byte < 0x80) return (byte >>> 1) ^ -(byte & 1);
    let zigzag = byte & 0x7f;
    for (let length = 1, scale = 0x80; length < NUMBER_BYTES_MAX; length++, scale *= 0x80) {
      byte = this.#byte();
      zigzag += (byte & 0x7f) * scale;
      if (byte < 0x80) return zigzag % 2 === 0 ? zigzag / 2 : -(zigzag + 1) / 2;
    }
    return this.#restOfLong(BigInt(zigzag));
  }

  float(): number {
    return this.#bytes.readFloatLE(this.#skip(4));
  }

  double(): number {
    return this.#bytes.readDoubleLE(this.#skip(8));
  }

  /** A view. By default its length comes first. */
  bytes(length = this.#length()): Buffer {
    return this.#bytes.subarray(this.#skip(length), this.at);
  }

  string(): string {
    const start = this.#skip(this.#length());
    const text = this.#bytes.toString('utf8', start, this.at);
    // Bad bytes decode to the replacement character, so only text with one needs a second look.
    const isValid = !text.includes('\ufffd') || isUtf8(this.#bytes.subarray(start, this.at));
    return isValid ? text : this.fail('a string that is not UTF-8');
  }

  /** The number of items in the next block of an array or a map; 0 after the last. */
  block(): number {
    const count = Number(this.long());
    this.#items += Math.abs(count);
    if (this.#items > this.#limits.maxItems) throw exceeded(this.#limits, 'maxItems');
    if (count < 0) this.#length();
    return Math.abs(count);
  }

  enter(): void {
    if (++this.#depth > this.#limits.maxDepth) throw exceeded(this.#limits, 'maxDepth');
  }

  leave(): void {
    this.#depth -= 1;
  }

  /** Counts the fields made since `start` beyond the number of bytes that were read. */
  countFields(fields: number, start: number): void {
    const zeroByte = fields - (this.at - start);
    if (zeroByte <= 0) return;
    this.#zeroByteFields += zeroByte;
    if (this.#zeroByteFields > ZERO_BYTE_FIELDS_PER_ITEM * (this.#limits.maxItems + 1000))
      throw exceeded(this.#limits, 'maxItems');
  }

  #restOfLong(start: bigint): number | bigint {
    let zigzag = start;
    for (let length = NUMBER_BYTES_MAX; length < LONG_BYTES_MAX; length++) {
      const byte = this.#byte();
      zigzag |= BigInt(byte & 0x7f) << BigInt(7 * length);
      if (byte >= 0x80) continue;
      if (zigzag >> 64n > 0n) break;
      const value = (zigzag >> 1n) ^ -(zigzag & 1n);
      return Number.isSafeInteger(Number(value)) ? Number(value) : value;
    }
    return this.fail('a long of more than 64 bits');
  }

  #length(): number {
    const length = Number(this.long());
    return length >= 0 && length <= this.left
      ? length
      : this.fail('a length that is negative or past its end');
  }

  #byte(): number {
    return this.#bytes[this.at++] ?? this.fail('its end too soon');
  }

  /** Returns where the bytes began. */
  #skip(length: number): number {
    if (length > this.left) this.fail('its end too soon');
    return (this.at += length) - length;
  }
}
