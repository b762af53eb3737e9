import { crc32 } from 'node:zlib';
import * as lmdb from 'lmdb';
import type { Database, Key, RootDatabase } from 'lmdb';
import { packToSharedBuffer, unpack } from '../../lib/msgpack.js';
import { damaged } from './files.js';

/** The package exports these two, but its types leave them out. */
export const { keyValueToBuffer, bufferToKeyValue } = lmdb as unknown as {
  keyValueToBuffer: (key: Key) => Buffer;
  bufferToKeyValue: (bytes: Buffer) => Key;
};

/** A table whose keys and values are the stored bytes. */
export type RawTable = Database<Buffer, Buffer>;

/** Sorts after every number and string, so it ends the range of keys that share a prefix. */
export const LAST = Buffer.from([0xff]);

export const CHECKSUM_BYTES = 4;

interface Codec<V> {
  encode(value: V): Uint8Array;
  decode(bytes: Buffer): V;
}

export const BYTES: Codec<Uint8Array> = { encode: (value) => value, decode: (bytes) => bytes };

export const packed = <V>(): Codec<V> => ({
  encode: packToSharedBuffer,
  decode: (bytes) => unpack(bytes) as V,
});

export interface KeyRange {
  readonly start?: Key;
  readonly end?: Key;
  readonly limit?: number;
}

export function openRaw(root: RootDatabase, name: string): RawTable {
  return root.openDB({ name, encoding: 'binary', keyEncoding: 'binary' });
}

export function rawRange({ start, end, limit }: KeyRange) {
  const raw = (key: Key | undefined) => (key === undefined ? undefined : keyValueToBuffer(key));
  return { start: raw(start), end: raw(end), limit };
}

export function rowsOf(table: RawTable): number {
  return (table.getStats() as { entryCount: number }).entryCount;
}

/** A row's value as it is stored: a CRC-32 of the value and the key, and then the value. */
export function withChecksum(key: Buffer, value: Uint8Array): Buffer {
  const row = Buffer.allocUnsafe(CHECKSUM_BYTES + value.length);
  row.writeUInt32BE(crc32(key, crc32(value)));
  row.set(value, CHECKSUM_BYTES);
  return row;
}

/** Returns the value of a row that matches its checksum. */
export function checkRow(path: string, table: string, key: Buffer, row: Buffer): Buffer {
  const value = row.subarray(CHECKSUM_BYTES);
  if (row.length >= CHECKSUM_BYTES && row.readUInt32BE() === crc32(key, crc32(value))) return value;
  const name = key.toString('latin1').replace(/[^!-~]+/g, ' ');
  throw damaged(path, `the row "${name.trim()}" of its table ${table} does not match its checksum`);
}

/** A table whose rows are checked as they are read. Write to it inside `Environment.write`. */
export class Table<V, K extends Key> {
  readonly #raw: RawTable;
  readonly #codec: Codec<V>;
  readonly #decode: (key: Buffer, row: Buffer) => V;

  constructor(path: string, name: string, raw: RawTable, codec: Codec<V>) {
    this.#raw = raw;
    this.#codec = codec;
    this.#decode = (key, row) => codec.decode(checkRow(path, name, key, row));
  }

  get size(): number {
    return rowsOf(this.#raw);
  }

  get(key: K): V | undefined {
    const raw = keyValueToBuffer(key);
    const row = this.#raw.get(raw);
    return row && this.#decode(raw, row);
  }

  put(key: K, value: V): void {
    const raw = keyValueToBuffer(key);
    this.#raw.putSync(raw, withChecksum(raw, this.#codec.encode(value)));
  }

  remove(key: K): void {
    this.#raw.removeSync(keyValueToBuffer(key));
  }

  removeRange(range: KeyRange): void {
    for (const key of [...this.#raw.getKeys(rawRange(range))]) this.#raw.removeSync(key);
  }

  *range(range: KeyRange): Generator<{ key: K; value: V }> {
    for (const { key, value: row } of this.#raw.getRange(rawRange(range))) {
      const value = this.#decode(key, row);
      yield { key: bufferToKeyValue(key) as K, value };
    }
  }
}
