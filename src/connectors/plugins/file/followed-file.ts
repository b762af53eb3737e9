import type { BigIntStats } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import {
  endOfNuls,
  type FileBytes,
  InflatedBytes,
  plainBytes,
  slicesOf,
  sparseLengthOf,
} from './bytes.js';
import { ReadDigest, versionOf } from './digest.js';
import { type FolderEntry, unlessMissing } from './folder.js';
import { checksumOf, type FilePosition } from './position.js';

/** How many bytes just before the offset are compared at every read. */
const CHECKSUM_BYTES = 1024;

/** Thrown when a name has come to mean another file since the folder was listed. */
export class FileMoved extends Error {}

/** One file, read from an offset on. It notices if what it has read is no longer there. */
export class FollowedFile {
  readonly entry: FolderEntry;
  /** How many files came before it. */
  readonly number: number;
  readonly bytes: FileBytes;
  readonly #handle: FileHandle;
  readonly #signal: AbortSignal;
  #stats: BigIntStats;
  #read: ReadDigest;
  #before: Buffer = Buffer.alloc(0);

  private constructor(
    entry: FolderEntry,
    number: number,
    { handle, stats, signal }: { handle: FileHandle; stats: BigIntStats; signal: AbortSignal },
  ) {
    this.entry = entry;
    this.number = number;
    this.bytes = entry.isGzip ? new InflatedBytes(plainBytes(handle)) : plainBytes(handle);
    this.#handle = handle;
    this.#signal = signal;
    this.#stats = stats;
    this.#read = new ReadDigest(this.bytes, 0, stats);
  }

  static async open(entry: FolderEntry, number: number, signal: AbortSignal) {
    if (!entry.isFile) throw new Error(`${entry.path} is not a file`);
    const handle = await open(entry.path).catch(unlessMissing);
    const stats = await handle?.stat({ bigint: true });
    if (handle && stats && String(stats.ino) === entry.inode)
      return new FollowedFile(entry, number, { handle, stats, signal });
    await handle?.close();
    throw new FileMoved();
  }

  get start(): number {
    return this.#read.start;
  }

  get offset(): number {
    return this.#read.end;
  }

  /** On the disk, so for gzip less than its content. */
  get size(): number {
    return Number(this.#stats.size);
  }

  get modifiedMs(): number {
    return Number(this.#stats.mtimeMs);
  }

  /** Changes whenever the file does. */
  get version(): string {
    return versionOf(this.#stats);
  }

  get position(): FilePosition {
    const { number: file, modifiedMs, start, offset } = this;
    const { inode, bornMs } = this.entry;
    const [mark, digest] = [checksumOf(this.#before), this.#read.value];
    return { file, inode, bornMs, modifiedMs, start, offset, mark, digest };
  }

  /** Goes to a position. False unless the file holds all that had been read up to there. */
  async seek({ start, offset, mark, digest }: FilePosition): Promise<boolean> {
    const matchesChecksum = async () => {
      const length = Math.min(offset, CHECKSUM_BYTES);
      this.#before = await this.bytes.readAt(offset - length, length);
      return checksumOf(this.#before) === mark;
    };
    // The checksum rules out a plain file cheaply. In gzip, reaching it means inflating all before it.
    if (!this.entry.isGzip && !(await matchesChecksum())) return false;
    const from = start ?? Math.min(offset, (await this.holeLength()) ?? offset);
    this.#read = new ReadDigest(this.bytes, from, this.#stats);
    for await (const slice of slicesOf(this.bytes, from, offset)) {
      this.#signal.throwIfAborted();
      this.#read.add(slice);
    }
    const isSame = this.offset === offset && (digest ?? this.#read.value) === this.#read.value;
    return isSame && (await matchesChecksum());
  }

  /**
   * A writer that does not append goes on at its old offset after its file was cut, and so leaves
   * NULs before it. Undefined while the file has nothing else.
   */
  async holeLength(): Promise<number | undefined> {
    const head = await this.bytes.readAt(0, 4);
    if (head.length === 0) return undefined;
    // UTF-16 may start with a NUL too, and gets its own message.
    if (head[0] !== 0 || (head[1] !== 0 && head[2] === 0)) return 0;
    const from = this.entry.isGzip ? 0 : await sparseLengthOf(this.#handle);
    return endOfNuls(this.bytes, from, this.#signal);
  }

  /** Takes what follows a hole for the file's start. Only before anything has been read. */
  startAt(offset: number): void {
    this.#read = new ReadDigest(this.bytes, offset, this.#stats);
    this.#before = Buffer.alloc(Math.min(offset, CHECKSUM_BYTES));
  }

  /** Up to so many bytes from the offset. Undefined if the file has been cut or rewritten. */
  async peek(length: number, isLast = false): Promise<Buffer | undefined> {
    const stats = await this.#handle.stat({ bigint: true });
    const { isGzip } = this.entry;
    if (isGzip && (stats.mtimeNs !== this.#stats.mtimeNs || stats.size !== this.#stats.size))
      return undefined;
    const known = this.#before.length;
    const unread = isGzip ? Infinity : Math.max(0, Number(stats.size) - this.offset);
    const bytes = await this.bytes.readAt(this.offset - known, known + Math.min(length, unread));
    if (!bytes.subarray(0, known).equals(this.#before)) return undefined;
    if (!isGzip && !(await this.#read.isIntact(stats, isLast))) return undefined;
    this.#stats = stats;
    return bytes.subarray(known);
  }

  /** Moves past the start of what `peek` gave. */
  advance(bytes: Buffer): void {
    this.#read.add(bytes);
    const joined = Buffer.concat([this.#before, bytes.subarray(-CHECKSUM_BYTES)]);
    this.#before = joined.subarray(-CHECKSUM_BYTES);
  }

  async isDeleted(): Promise<boolean> {
    return (await this.#handle.stat()).nlink === 0;
  }

  close(): Promise<void> {
    return this.#handle.close();
  }
}
