import zlib from 'node:zlib';
import { ByteReader } from './bytes.js';

/** A body that would grow past this stays as it is. */
const PLAIN_BYTES_MAX = 16 * 1024 * 1024;
const LZ4_MAGIC = 0x184d2204;
const LZ4_HAS = { blockChecksums: 0x10, contentSize: 0x08 };
const LZ4_STORED = 2 ** 31;
const LZ4_MATCH_MIN = 4;

export type Compression = 'deflate' | 'lz4' | 'zstd';

/** Undefined if the body is damaged or too large, or this Node is too old for zstd. */
export function decompress(kind: Compression, body: Buffer): Buffer | undefined {
  const limit = { maxOutputLength: PLAIN_BYTES_MAX };
  const { zstdDecompressSync } = zlib as { zstdDecompressSync?: typeof zlib.inflateSync };
  try {
    if (kind === 'lz4') return fromLz4Frame(body);
    return kind === 'zstd' ? zstdDecompressSync?.(body, limit) : zlib.inflateSync(body, limit);
  } catch {
    return undefined;
  }
}

/** Only the part that gets written takes memory, and one serves all calls. */
let scratch: Buffer | undefined;

function fromLz4Frame(frame: Buffer): Buffer {
  const reader = new ByteReader(frame);
  const word = () => reader.take(4).readUInt32LE();
  if (word() !== LZ4_MAGIC) throw new RangeError('not an LZ4 frame');
  const flags = reader.unsigned(1);
  reader.take(flags & LZ4_HAS.contentSize ? 10 : 2);
  const plain = (scratch ??= Buffer.allocUnsafe(PLAIN_BYTES_MAX));
  let end = 0;
  for (let size = word(); size !== 0; size = word()) {
    const block = reader.take(size % LZ4_STORED);
    if (size >= LZ4_STORED) {
      plain.set(block, end);
      end += block.length;
    } else end = expandLz4Block(new ByteReader(block), plain, end);
    if (flags & LZ4_HAS.blockChecksums) word();
  }
  return Buffer.from(plain.subarray(0, end));
}

/** A block alternates between bytes as they are and repeats of earlier ones. Gives the new end. */
function expandLz4Block(block: ByteReader, plain: Buffer, start: number): number {
  const lengthFrom = (nibble: number) => {
    let length = nibble;
    for (let more = nibble === 15 ? 255 : 0; more === 255; length += more) more = block.unsigned(1);
    return length;
  };
  for (let end = start; ;) {
    const token = block.unsigned(1);
    const literal = block.take(lengthFrom(token >> 4));
    plain.set(literal, end);
    end += literal.length;
    if (block.left === 0) return end;
    const distance = block.take(2).readUInt16LE();
    const length = lengthFrom(token & 15) + LZ4_MATCH_MIN;
    if (distance === 0 || distance > end) throw new RangeError('a repeat of nothing');
    // A repeat may be longer than its distance, and `fill` goes round as it should.
    plain.fill(plain.subarray(end - distance, end), end, (end += length));
  }
}
