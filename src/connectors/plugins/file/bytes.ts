import type { FileHandle } from 'node:fs/promises';
import { inflated, InvalidGzip } from '../common/gzip.js';

/** The most that is read at once. */
const SLICE_BYTES = 1024 * 1024;
/** A reader may step back this far in a gzip file without inflating it again. */
const STEP_BACK_BYTES = 4096;
const INFLATED_CHUNK_BYTES = 64 * 1024;
const NULS = Buffer.alloc(SLICE_BYTES);

/** A file's content, inflated if it is gzip. */
export interface FileBytes {
  /** Fewer than `length` only at the end. */
  readAt(offset: number, length: number): Promise<Buffer>;
  /** Why the bytes end before they should. */
  readonly damage?: string;
}

export function plainBytes(handle: FileHandle): FileBytes {
  return {
    async readAt(offset, length) {
      const buffer = Buffer.allocUnsafe(length);
      const { bytesRead } = await handle.read(buffer, 0, length, offset);
      return buffer.subarray(0, bytesRead);
    },
  };
}

/** gzip cannot be entered in the middle, so a read of earlier bytes starts again at the beginning. */
export class InflatedBytes implements FileBytes {
  damage: string | undefined;
  readonly #packed: FileBytes;
  #chunks: AsyncGenerator<Buffer, void> | undefined;
  #window: Buffer = Buffer.alloc(0);
  /** The offset at which the window ends. */
  #end = 0;

  constructor(packed: FileBytes) {
    this.#packed = packed;
  }

  async readAt(offset: number, length: number): Promise<Buffer> {
    if (!this.#chunks || offset < this.#end - this.#window.length) {
      await this.#chunks?.return();
      this.#chunks = inflated(slicesOf(this.#packed, 0), INFLATED_CHUNK_BYTES);
      [this.#window, this.#end] = [Buffer.alloc(0), 0];
    }
    const keptFrom = offset - STEP_BACK_BYTES;
    let parts = [this.#window.subarray(Math.max(0, keptFrom - this.#end + this.#window.length))];
    while (this.#end < offset + length) {
      const chunk = await this.#next();
      if (!chunk) break;
      this.#end += chunk.length;
      if (this.#end <= keptFrom) parts = [];
      else parts.push(chunk);
    }
    this.#window = Buffer.concat(parts);
    const from = offset - this.#end + this.#window.length;
    return this.#window.subarray(from, from + length);
  }

  async #next(): Promise<Buffer | undefined> {
    try {
      return (await this.#chunks?.next())?.value ?? undefined;
    } catch (error) {
      if (!(error instanceof InvalidGzip)) throw error;
      this.damage = `it is ${error.message}`;
      return undefined;
    }
  }
}

/** The bytes between two offsets, or up to their end if that comes first. */
export async function* slicesOf(bytes: FileBytes, from: number, to = Infinity) {
  for (let offset = from; offset < to;) {
    const slice = await bytes.readAt(offset, Math.min(SLICE_BYTES, to - offset));
    if (slice.length === 0) return;
    offset += slice.length;
    yield slice;
  }
}

/** How many NULs the bytes start with. */
export function nulsAtStartOf(bytes: Buffer): number {
  if (bytes[0] !== 0) return 0;
  const start = bytes.subarray(0, SLICE_BYTES);
  return start.equals(NULS.subarray(0, start.length))
    ? start.length
    : start.findIndex((byte) => byte !== 0);
}

/** Where the NULs at the start end, or undefined if nothing follows them. All before `from` are NULs. */
export async function endOfNuls(bytes: FileBytes, from: number, signal: AbortSignal) {
  let offset = from;
  for await (const slice of slicesOf(bytes, from)) {
    signal.throwIfAborted();
    const count = nulsAtStartOf(slice);
    offset += count;
    if (count < slice.length) return offset;
  }
  return undefined;
}

/**
 * An offset before which a sparse file has only NULs, found without reading them. Node cannot seek
 * to data, so it bisects, and trusts the result if what follows accounts for the file's disk space.
 */
export async function sparseLengthOf(handle: FileHandle): Promise<number> {
  const { size, blocks, blksize } = await handle.stat();
  const bytes = plainBytes(handle);
  let [low, high] = [0, Math.ceil(size / blksize)];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const block = await bytes.readAt(middle * blksize, blksize);
    if (nulsAtStartOf(block) === block.length) low = middle + 1;
    else high = middle;
  }
  const tailBytes = (Math.ceil(size / blksize) - low) * blksize;
  // A file system adds a little for its own index.
  return blocks * 512 <= 1.001 * tailBytes ? low * blksize : 0;
}
