import { hash } from 'node:crypto';
import type { BigIntStats } from 'node:fs';
import { type FileHandle, open, readdir, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { z } from '../../index.js';

/** So much of what lies just before a position identifies the file that it is in. */
const MARK_BYTES = 1024;
/** What logrotate puts behind a name: a count or a date. */
const ROTATED_SUFFIX = /^[.\-_]\d[\d.\-_]*$/;

const positionSchema = z.object({
  /** How many files came before it. */
  file: z.int(),
  inode: z.string(),
  modifiedMs: z.number(),
  offset: z.int(),
  mark: z.string(),
});

export type Position = z.output<typeof positionSchema>;

export function parsePosition(text: string | undefined): Position | undefined {
  return text === undefined ? undefined : positionSchema.parse(JSON.parse(text));
}

const markOf = (bytes: Buffer) => hash('sha256', bytes).slice(0, 16);

/** One file, read from an offset on. It notices if what it has read is no longer there. */
export class FollowedFile {
  readonly #handle: FileHandle;
  readonly #inode: string;
  readonly number: number;
  offset: number;
  size = 0;
  modifiedMs = 0;
  #before: Buffer = Buffer.alloc(0);

  private constructor(handle: FileHandle, inode: string, number: number, offset: number) {
    this.#handle = handle;
    this.#inode = inode;
    this.number = number;
    this.offset = offset;
  }

  /**
   * The file that a position is in, under whatever name it has now. If it is gone, or `isDone`,
   * the start of the one that came after it. Undefined if there is none yet.
   */
  static async open(path: string, position: Position | undefined, isDone: boolean) {
    if (!position) return FollowedFile.#at(path, 0, 0);
    const { named, rotated, others } = await neighboursOf(path);
    const own = [...named, ...rotated, ...others].find(({ inode }) => inode === position.inode);
    // Another file may be a copy: left by copytruncate, or put in its place by an editor.
    const copies = position.offset > 0 ? [...named, ...rotated.toReversed()] : [];
    const newer = rotated.filter(({ modifiedMs }) => modifiedMs > position.modifiedMs);
    // At a file's start there is no mark, so only a newer copy shows that it has been cut.
    const isCut = position.offset === 0 && own?.kind === 'named' && newer.length > 0;
    for (const candidate of isDone || isCut ? [] : [...(own ? [own] : []), ...copies]) {
      const file = await FollowedFile.#at(candidate.path, position.file, position.offset);
      if (file?.position.mark === position.mark) return file;
      await file?.close();
    }
    const place = own ? rotated.indexOf(own) : -1;
    const later = place >= 0 ? rotated.slice(place + 1) : newer;
    return FollowedFile.#at(later[0]?.path ?? path, position.file + 1, 0);
  }

  static async #at(path: string, number: number, offset: number) {
    const stats = await statOf(path);
    if (!stats) return undefined;
    if (!stats.isFile()) throw new Error(`${path} is not a file`);
    const handle = await open(path);
    const file = new FollowedFile(
      handle,
      String((await handle.stat({ bigint: true })).ino),
      number,
      offset,
    );
    const length = Math.min(offset, MARK_BYTES);
    file.#before = await file.readAt(offset - length, length);
    file.modifiedMs = Number(stats.mtimeMs);
    return file;
  }

  get position(): Position {
    const { number: file, modifiedMs, offset } = this;
    return { file, inode: this.#inode, modifiedMs, offset, mark: markOf(this.#before) };
  }

  /** Up to so many bytes from the offset. Undefined if the file has been cut or rewritten. */
  async peek(length: number): Promise<Buffer | undefined> {
    const { size, mtimeMs } = await this.#handle.stat({ bigint: true });
    const known = this.#before.length;
    const wanted = Math.min(length, Math.max(0, Number(size) - this.offset));
    const bytes = await this.readAt(this.offset - known, known + wanted);
    if (!bytes.subarray(0, known).equals(this.#before)) return undefined;
    this.size = Number(size);
    this.modifiedMs = Number(mtimeMs);
    return bytes.subarray(known);
  }

  /** Moves past the start of what `peek` gave. */
  advance(bytes: Buffer): void {
    this.offset += bytes.length;
    this.#before = Buffer.concat([this.#before, bytes.subarray(-MARK_BYTES)]).subarray(-MARK_BYTES);
  }

  async readAt(offset: number, length: number): Promise<Buffer> {
    const { buffer, bytesRead } = await this.#handle.read(
      Buffer.allocUnsafe(length),
      0,
      length,
      offset,
    );
    return buffer.subarray(0, bytesRead);
  }

  /** A writer goes on with the old file until it opens the new one, so an empty one does not count. */
  async fate(path: string): Promise<'current' | 'rotated' | 'deleted'> {
    const named = await statOf(path);
    if (!named || named.size === 0n || String(named.ino) === this.#inode) return 'current';
    return (await this.#handle.stat()).nlink === 0 ? 'deleted' : 'rotated';
  }

  close(): Promise<void> {
    return this.#handle.close();
  }
}

function statOf(path: string): Promise<BigIntStats | undefined> {
  return stat(path, { bigint: true }).catch(unlessMissing);
}

function unlessMissing(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
}

/** The files of the path's folder: itself, its rotated forms from the oldest on, and the others. */
async function neighboursOf(path: string) {
  const name = basename(path);
  const entries =
    (await readdir(dirname(path), { withFileTypes: true }).catch(unlessMissing)) ?? [];
  const found: { kind: string; path: string; inode: string; modifiedMs: number }[] = [];
  for (const entry of entries) {
    // Only the path itself may be a link: it alone has been checked.
    if (!entry.isFile() && entry.name !== name) continue;
    const own = join(dirname(path), entry.name);
    const stats = await statOf(own);
    if (!stats) continue;
    const isRotated =
      entry.name.startsWith(name) && ROTATED_SUFFIX.test(entry.name.slice(name.length));
    const kind = entry.name === name ? 'named' : isRotated ? 'rotated' : 'other';
    found.push({ kind, path: own, inode: String(stats.ino), modifiedMs: Number(stats.mtimeMs) });
  }
  // Of two that were written in the same moment, the one with the higher count is the older.
  found.sort(
    (a, b) => a.modifiedMs - b.modifiedMs || b.path.localeCompare(a.path, 'en', { numeric: true }),
  );
  const ofKind = (wanted: string) => found.filter(({ kind }) => kind === wanted);
  return { named: ofKind('named'), rotated: ofKind('rotated'), others: ofKind('other') };
}
