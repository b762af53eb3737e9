// Which file to read: the one that a position is in, or the one that came after it.
import { basename } from 'node:path';
import { slicesOf } from './bytes.js';
import {
  type FolderEntry,
  entryAt,
  type FolderListing,
  listingOf,
  type RotatedFile,
} from './folder.js';
import { FollowedFile } from './followed-file.js';
import { isAtStart, type FilePosition } from './position.js';

/** Why the reading of a file ended. With the first two, it was read to its end. */
export type EndReason = 'rotated' | 'deleted' | 'changed';

export interface FoundFile {
  readonly file: FollowedFile;
  /**
   * `same`: the file of the position, at that position. `next`: the one that a rotation put after
   * it. `other`: what had been read is nowhere, and this file is read from its start.
   */
  readonly relation: 'same' | 'next' | 'other';
  /** What is gone between the position and this file. */
  readonly loss?: string;
  /** When this file or a rotated one was last written. Any copy that is newer was made since. */
  readonly newestMs: number;
  readonly hasRotations: boolean;
}

/** Undefined if there is nothing to read yet. `fate` is undefined at the connector's start. */
export async function find(
  path: string,
  position: FilePosition | undefined,
  endReason: EndReason | undefined,
  signal: AbortSignal,
): Promise<FoundFile | undefined> {
  const listing = await listingOf(path);
  const { named, rotated } = listing;
  const found = position
    ? await new FileSearch(listing, position, signal).find(endReason)
    : named && { file: await FollowedFile.open(named, 0, signal), relation: 'next' as const };
  const newestMs = rotated.reduce(
    (ms, each) => Math.max(ms, each.modifiedMs),
    named?.modifiedMs ?? 0,
  );
  return found && { ...found, newestMs, hasRotations: rotated.length > 0 };
}

/** A writer goes on with the old file until it opens the new one, so an empty one does not count. */
export async function endReasonOf(
  file: FollowedFile,
  path: string,
): Promise<EndReason | undefined> {
  const { inode } = file.entry;
  const named = await entryAt(path);
  if (named?.inode === inode) return undefined;
  const isDeleted = await file.isDeleted();
  if (!named?.size) {
    const listing = await listingOf(path);
    // A deleted file may live on in a compressed copy, which has its time.
    const later = isDeleted
      ? newerThan(file.modifiedMs - 1, [...listing.rotated, ...listing.maybeRotated])
      : (after(inode, listing) ?? newerThan(file.modifiedMs, listing.rotated));
    if (later.length === 0) return undefined;
  }
  return isDeleted ? 'deleted' : 'rotated';
}

/** The rotated files after one of them. Undefined if it is not among them. */
function after(inode: string, { rotated, maybeRotated }: FolderListing): RotatedFile[] | undefined {
  for (const series of [rotated, maybeRotated]) {
    const index = series.findIndex((each) => each.inode === inode);
    if (index >= 0) return series.slice(index + 1);
  }
  return undefined;
}

export const newerThan = (timeMs: number, files: readonly RotatedFile[]) =>
  files.filter(({ modifiedMs }) => modifiedMs > timeMs);

type Match = Pick<FoundFile, 'file' | 'relation' | 'loss'>;

class FileSearch {
  readonly #listing: FolderListing;
  readonly #position: FilePosition;
  readonly #signal: AbortSignal;

  constructor(listing: FolderListing, position: FilePosition, signal: AbortSignal) {
    this.#listing = listing;
    this.#position = position;
    this.#signal = signal;
  }

  async find(endReason: EndReason | undefined): Promise<Match | undefined> {
    const position = this.#position;
    const { named, rotated } = this.#listing;
    if (endReason === 'rotated') return this.#next();
    const file = isAtStart(position) ? await this.#findByInode() : await this.#findByContent();
    if (file) return { file, relation: 'same' };

    const own = rotated.filter((each) => this.#isOwn(each));
    const [first] = [...own, ...newerThan(position.modifiedMs, rotated)];
    if (isAtStart(position)) return this.#openNext(first ?? named, 'next');
    const continuation = await this.#continuation();
    if (continuation) return this.#openNext(continuation, 'next');
    const holdsTheRest = (each: FolderEntry) =>
      each.isUnreadable && each.modifiedMs === position.modifiedMs && endReason !== 'deleted';
    const next = rotated.find(holdsTheRest) ?? first;
    if (!next) return this.#openNext(named, 'other');
    const loss = `the file that was read up to byte ${position.offset} is gone, and with it all that was written between there and ${basename(next.path)}`;
    return this.#openNext(next, 'other', loss);
  }

  /** The file after the position's, which has been read to its end. */
  async #next(): Promise<Match | undefined> {
    const { inode, modifiedMs } = this.#position;
    const { named, rotated, maybeRotated } = this.#listing;
    const own = [...rotated, ...maybeRotated].find((each) => each.inode === inode);
    // It may have been compressed a moment ago.
    if (!own && (await this.#hasCompressedCopy())) return this.find('deleted');
    const [next] = after(inode, this.#listing) ?? newerThan(modifiedMs, rotated);
    const missing = (own?.age ?? 0) - (next ? (next.age ?? Infinity) : 0) - 1;
    const loss =
      own && missing > 0
        ? `${missing} rotated ${missing === 1 ? 'file is' : 'files are'} gone after ${basename(own.path)}`
        : undefined;
    return this.#openNext(next ?? named, 'next', loss);
  }

  /** The file whose hole ends just where the reading did, which proves that nothing is missing. */
  async #continuation(): Promise<FolderEntry | undefined> {
    const { file: number, modifiedMs, offset } = this.#position;
    const { named, rotated } = this.#listing;
    for (const entry of [...newerThan(modifiedMs, rotated), ...(named ? [named] : [])]) {
      const file = await FollowedFile.open(entry, number, this.#signal);
      if ((await file.holeLength().finally(() => file.close())) === offset) return entry;
    }
    return undefined;
  }

  async #hasCompressedCopy(): Promise<boolean> {
    const { rotated, maybeRotated } = this.#listing;
    const copies = [...rotated, ...maybeRotated].filter(
      ({ isGzip, modifiedMs }) => isGzip && modifiedMs >= this.#position.modifiedMs,
    );
    const file = isAtStart(this.#position) ? undefined : await this.#firstMatch(copies);
    await file?.close();
    return file !== undefined;
  }

  async #openNext(entry: FolderEntry | undefined, relation: FoundFile['relation'], loss?: string) {
    if (entry?.isUnreadable && entry !== this.#listing.named)
      throw new Error(
        `${entry.path} has rows to read, and only gzip can be inflated; unpack it, or move it away to go on without them`,
      );
    const file = entry && (await FollowedFile.open(entry, this.#position.file + 1, this.#signal));
    return file && { file, relation, loss };
  }

  /** With nothing read there is no content to know it by, and only a newer copy shows a cut. */
  async #findByInode(): Promise<FollowedFile | undefined> {
    const { file, modifiedMs } = this.#position;
    const { named, rotated } = this.#listing;
    if (newerThan(modifiedMs, rotated).length > 0) return undefined;
    const own = named && this.#isOwn(named) ? named : await this.#renamed();
    return own && FollowedFile.open(own, file, this.#signal);
  }

  /** The file that holds all that was read: itself under any name, a copy, or an editor's new save. */
  async #findByContent(): Promise<FollowedFile | undefined> {
    const { named, rotated, maybeRotated, others } = this.#listing;
    const isRecent = ({ modifiedMs }: FolderEntry) => modifiedMs >= this.#position.modifiedMs;
    const isStillNamed = named !== undefined && this.#isOwn(named);
    const renamed = isStillNamed ? undefined : await this.#renamed();
    // Its successor may start with all that was read of it, such as a header.
    const gzipped = isStillNamed ? [] : maybeRotated.filter(({ isGzip }) => isGzip);
    const copy = await this.#firstMatch([renamed, ...[...rotated, ...gzipped].filter(isRecent)]);
    if (copy && !(isStillNamed && (await this.#isBackup(copy, named)))) return copy;
    await copy?.close();
    const packed = others.filter((path) => named && path.startsWith(named.path));
    return this.#firstMatch([
      named,
      ...maybeRotated.filter(isRecent),
      ...(await Promise.all(packed.filter((path) => path.endsWith('.gz')).map(entryAt))),
      // Some programs round a copy's time down.
      ...rotated.filter((each) => !isRecent(each)).reverse(),
    ]);
  }

  async #renamed(): Promise<FolderEntry | undefined> {
    const { rotated, maybeRotated, others } = this.#listing;
    const own = [...rotated, ...maybeRotated].find((each) => this.#isOwn(each));
    if (own) return own;
    for (const path of others) {
      const entry = await entryAt(path);
      if (entry && this.#isOwn(entry)) return entry;
    }
    return undefined;
  }

  #isOwn(entry: FolderEntry): boolean {
    const { inode, bornMs = entry.bornMs } = this.#position;
    return entry.inode === inode && entry.bornMs === bornMs;
  }

  async #firstMatch(
    entries: readonly (FolderEntry | undefined)[],
  ): Promise<FollowedFile | undefined> {
    for (const entry of entries) {
      if (!entry || (entry.isUnreadable && entry !== this.#listing.named)) continue;
      const file = await FollowedFile.open(entry, this.#position.file, this.#signal);
      let isMatch = false;
      try {
        isMatch = await file.seek(this.#position);
      } finally {
        if (!isMatch) await file.close();
      }
      if (isMatch) return file;
    }
    return undefined;
  }

  /** Whether the file was copied and not cut, so that it still has all that the copy has. */
  async #isBackup(copy: FollowedFile, named: FolderEntry): Promise<boolean> {
    const original = await this.#firstMatch([named]);
    if (!original) return false;
    try {
      let { offset } = copy;
      for await (const slice of slicesOf(copy.bytes, offset, Infinity)) {
        if (!slice.equals(await original.bytes.readAt(offset, slice.length))) return false;
        offset += slice.length;
      }
      return true;
    } finally {
      await original.close();
    }
  }
}
