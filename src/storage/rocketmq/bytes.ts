/** Reads big-endian fields in turn. A length that passes the end is a RangeError. */
export class ByteReader {
  readonly #bytes: Buffer;
  #at = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  get left(): number {
    return this.#bytes.length - this.#at;
  }

  take(length: number): Buffer {
    if (length < 0 || length > this.left)
      throw new RangeError(`a length of ${length} with ${this.left} bytes left`);
    return this.#bytes.subarray(this.#at, (this.#at += length));
  }

  unsigned(length: 1 | 2): number {
    return this.#bytes.readUIntBE((this.#at += length) - length, length);
  }

  int32(): number {
    return this.#bytes.readInt32BE((this.#at += 4) - 4);
  }

  int64(): number {
    return Number(this.#bytes.readBigInt64BE((this.#at += 8) - 8));
  }
}

export function bigEndian(value: number, length: 2 | 4): Buffer {
  const bytes = Buffer.allocUnsafe(length);
  bytes.writeIntBE(value, 0, length);
  return bytes;
}
