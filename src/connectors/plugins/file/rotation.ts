// Which file to read: the one that a position is in, or the one that came after it.
import { basename } from 'node:path';
import { slicesOf } from './bytes.js';
import {
  entryAt,
  type FolderEntry,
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

/** Undefined if there is nothing to read yet. `endReason` is undefined at the connector's start. */
export async function findFile(
  path: string,
  position: FilePosition | undefined,
  endReason: EndReason | undefined,
  signal: AbortSignal,
): Promise<FoundFile | undefined> {
  const listing = await listingOf(path);
  const { named, rotated } = listing;
  const found = position
    ? await search(listing, position, endReason, signal)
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

function search(
  listing: FolderListing,
  position: FilePosition,
  endReason: EndReason | undefined,
  signal: AbortSignal,
): Promise<Match | undefined> {
  const { named, rotated, maybeRotated, others } = listing;
  const allRotated = [...rotated, ...maybeRotated];
  const newer = newerThan(position.modifiedMs, rotated);
  const isRecent = ({ modifiedMs }: FolderEntry) => modifiedMs >= position.modifiedMs;
  const isOwn = ({ inode, bornMs }: FolderEntry) =>
    inode === position.inode && bornMs === (position.bornMs ?? bornMs);
  const isStillNamed = named !== undefined && isOwn(named);
  const open = (entry: FolderEntry) => FollowedFile.open(entry, position.file, signal);
  return endReason === 'rotated' ? findNext() : findSame(endReason === 'deleted');

  /** The position's own file. If that is gone, the best one to go on with. */
  async function findSame(isDeleted: boolean): Promise<Match | undefined> {
    const file = isAtStart(position) ? await findByInode() : await findByContent();
    if (file) return { file, relation: 'same' };

    const first = rotated.find(isOwn) ?? newer[0];
    if (isAtStart(position)) return openNext(first ?? named, 'next');
    const continuation = await findContinuation();
    if (continuation) return openNext(continuation, 'next');
    const holdsTheRest = (each: FolderEntry) =>
      each.isUnreadable && each.modifiedMs === position.modifiedMs && !isDeleted;
    const next = rotated.find(holdsTheRest) ?? first;
    if (!next) return openNext(named, 'other');
    const loss = `the file that was read up to byte ${position.offset} is gone, and with it all that was written between there and ${basename(next.path)}`;
    return openNext(next, 'other', loss);
  }

  /** The file after the position's, which has been read to its end. */
  async function findNext(): Promise<Match | undefined> {
    const own = allRotated.find((each) => each.inode === position.inode);
    if (!own && !isAtStart(position)) {
      // It may have been compressed a moment ago.
      const copy = await firstMatch(allRotated.filter((each) => each.isGzip && isRecent(each)));
      await copy?.close();
      if (copy) return findSame(true);
    }
    const [next] = after(position.inode, listing) ?? newer;
    const missing = (own?.age ?? 0) - (next ? (next.age ?? Infinity) : 0) - 1;
    const loss =
      own && missing > 0
        ? `${missing} rotated ${missing === 1 ? 'file is' : 'files are'} gone after ${basename(own.path)}`
        : undefined;
    return openNext(next ?? named, 'next', loss);
  }

  /** The file whose hole ends exactly at the position, which proves that nothing is missing. */
  async function findContinuation(): Promise<FolderEntry | undefined> {
    for (const entry of named ? [...newer, named] : newer) {
      const file = await open(entry);
      if ((await file.holeLength().finally(() => file.close())) === position.offset) return entry;
    }
    return undefined;
  }

  async function openNext(
    entry: FolderEntry | undefined,
    relation: Match['relation'],
    loss?: string,
  ) {
    if (entry?.isUnreadable && entry !== named)
      throw new Error(
        `${entry.path} has rows to read, and only gzip can be inflated; unpack it, or move it away to go on without them`,
      );
    const file = entry && (await FollowedFile.open(entry, position.file + 1, signal));
    return file && { file, relation, loss };
  }

  /** With nothing read, no content identifies the file, and only a newer copy shows that it was cut. */
  async function findByInode(): Promise<FollowedFile | undefined> {
    if (newer.length > 0) return undefined;
    const own = isStillNamed ? named : await findRenamed();
    return own && open(own);
  }

  /** The file that holds all that was read: itself under any name, a copy, or an editor's new save. */
  async function findByContent(): Promise<FollowedFile | undefined> {
    const renamed = isStillNamed ? undefined : await findRenamed();
    // Its successor may start with all that was read of it, such as a header.
    const gzipped = isStillNamed ? [] : maybeRotated.filter(({ isGzip }) => isGzip);
    const copy = await firstMatch([renamed, ...[...rotated, ...gzipped].filter(isRecent)]);
    if (copy && !(isStillNamed && (await isBackup(copy)))) return copy;
    await copy?.close();
    const packed = others.filter((path) => named && path.startsWith(named.path));
    return firstMatch([
      named,
      ...maybeRotated.filter(isRecent),
      ...(await Promise.all(packed.filter((path) => path.endsWith('.gz')).map(entryAt))),
      // Some programs round a copy's time down.
      ...rotated.filter((each) => !isRecent(each)).reverse(),
    ]);
  }

  async function findRenamed(): Promise<FolderEntry | undefined> {
    const own = allRotated.find(isOwn);
    if (own) return own;
    for (const path of others) {
      const entry = await entryAt(path);
      if (entry && isOwn(entry)) return entry;
    }
    return undefined;
  }

  /** The first file that holds all that was read, opened at the position. */
  async function firstMatch(entries: readonly (FolderEntry | undefined)[]) {
    for (const entry of entries) {
      if (!entry || (entry.isUnreadable && entry !== named)) continue;
      const file = await open(entry);
      let isMatch = false;
      try {
        isMatch = await file.seek(position);
      } finally {
        if (!isMatch) await file.close();
      }
      if (isMatch) return file;
    }
    return undefined;
  }

  /** Whether the named file was copied and not cut, so that it still has all that the copy has. */
  async function isBackup(copy: FollowedFile): Promise<boolean> {
    const original = await firstMatch([named]);
    if (!original) return false;
    try {
      let { offset } = copy;
      for await (const slice of slicesOf(copy.bytes, offset)) {
        if (!slice.equals(await original.bytes.readAt(offset, slice.length))) return false;
        offset += slice.length;
      }
      return true;
    } finally {
      await original.close();
    }
  }
}
