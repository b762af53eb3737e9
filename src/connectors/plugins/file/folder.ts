import { readdir, stat } from 'node:fs/promises';
import { basename, dirname, extname, join } from 'node:path';

/** What a rotation adds to a name: a count, or a date with perhaps a time. */
const LABEL = /^[.\-_](\d[\d.\-_:T]*Z?)$/;
const COUNT = /^\d{1,5}$/;
/** The year first, or seconds since 1970, so that the order of the names is that of time. */
const RISING_DATE = /^(?:20\d\d(?:\D|[01]\d)|\d{10})/;
const COMPRESSION = /\.(?:gz|bz2|xz|lzma|zst|lz4|br|zip|Z)$/;
/** Files that were written closer together than this may have been made in any order. */
const DISTINCT_MS = 1000;
/** Bounds the scans of a folder in which rotated files come and go all the time. */
const SCANS_MAX = 20;
const NUMERIC = new Intl.Collator('en', { numeric: true });

export interface FolderEntry {
  readonly path: string;
  readonly inode: string;
  readonly bornMs: number;
  readonly modifiedMs: number;
  readonly size: number;
  readonly isFile: boolean;
  readonly isGzip: boolean;
  /** It is compressed in some other way. */
  readonly isUnreadable: boolean;
}

export interface RotatedFile extends FolderEntry {
  readonly label: string;
  /** How many rotations ago it was made, if its name tells. */
  readonly age?: number;
}

export interface FolderListing {
  /** The file that has the configured path. */
  readonly named: FolderEntry | undefined;
  /** Such as `app.log.1` and `app.log-20260131.gz`, from the oldest on. */
  readonly rotated: readonly RotatedFile[];
  /** Such as `app.1.log`, which may as well be another program's file. */
  readonly maybeRotated: readonly RotatedFile[];
  /** The paths of the folder's other files. */
  readonly others: readonly string[];
}

export function unlessMissing(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
}

export async function entryAt(path: string): Promise<FolderEntry | undefined> {
  const stats = await stat(path, { bigint: true }).catch(unlessMissing);
  if (!stats) return undefined;
  const isGzip = path.endsWith('.gz');
  return {
    path,
    inode: String(stats.ino),
    bornMs: Number(stats.birthtimeMs),
    modifiedMs: Number(stats.mtimeMs),
    size: Number(stats.size),
    isFile: stats.isFile(),
    isGzip,
    isUnreadable: !isGzip && COMPRESSION.test(path),
  };
}

/**
 * The file at a path, and the others of its folder. One scan can miss a file that is just being
 * renamed or compressed, so it scans until two agree.
 */
export async function listingOf(path: string): Promise<FolderListing> {
  let before: string | undefined;
  for (let scans = 1; ; scans++) {
    const { listing, isWhole } = await scan(path);
    const files = [listing.named, ...listing.rotated, ...listing.maybeRotated];
    const seen = files.map((file) => `${file?.path} ${file?.inode}`).join();
    if ((isWhole && seen === before) || scans === SCANS_MAX) return listing;
    before = seen;
  }
}

async function scan(path: string): Promise<{ listing: FolderListing; isWhole: boolean }> {
  const [folder, name, extension] = [dirname(path), basename(path), extname(path)];
  // First, so that a rotation in between shows when it is opened.
  const named = await entryAt(path);
  const found = (await readdir(folder, { withFileTypes: true }).catch(unlessMissing)) ?? [];
  // Only the path itself may be a link: it alone has been checked.
  const names = new Set(found.filter((each) => each.isFile()).map((each) => each.name));
  const others: string[] = [];
  const [suffixed, infixed] = [new Map<string, string>(), new Map<string, string>()];
  for (const own of names) {
    const unpacked = own.replace(COMPRESSION, '');
    // While a file is being compressed, both forms are there.
    if (own === name || (unpacked !== own && unpacked !== name && names.has(unpacked))) continue;
    const suffix = labelIn(unpacked, name, '');
    const label = suffix ?? labelIn(unpacked, basename(name, extension), extension);
    if (label) (suffix ? suffixed : infixed).set(join(folder, own), label);
    else others.push(join(folder, own));
  }
  const [rotated, maybeRotated] = await Promise.all([seriesOf(suffixed), seriesOf(infixed)]);
  const isWhole = rotated.length + maybeRotated.length === suffixed.size + infixed.size;
  return { listing: { named, rotated, maybeRotated, others }, isWhole };
}

async function seriesOf(labelByPath: ReadonlyMap<string, string>): Promise<RotatedFile[]> {
  const found = await Promise.all(
    [...labelByPath].map(async ([path, label]) => {
      const entry = await entryAt(path);
      return entry ? [{ ...entry, label }] : [];
    }),
  );
  return inOrder(found.flat());
}

function labelIn(name: string, before: string, after: string): string | undefined {
  if (!name.startsWith(before) || !name.endsWith(after)) return undefined;
  return LABEL.exec(name.slice(before.length, name.length - after.length))?.[1];
}

/** From the oldest on. Names decide where they can, since compressing or copying may change times. */
function inOrder(files: readonly RotatedFile[]): RotatedFile[] {
  const byLabel = files.toSorted((a, b) => NUMERIC.compare(a.label, b.label));
  const counted = byLabel.filter(({ label }) => COUNT.test(label));
  const dated = byLabel.filter(({ label }) => RISING_DATE.test(label));
  const rest = byLabel.filter(({ label }) => !COUNT.test(label) && !RISING_DATE.test(label));
  const highest = Number(counted.at(-1)?.label);
  const aged = countsUp(counted)
    ? counted.map((file) => ({ ...file, age: highest + 1 - Number(file.label) }))
    : counted.map((file) => ({ ...file, age: Number(file.label) })).reverse();
  return [aged, dated, rest.sort((a, b) => a.modifiedMs - b.modifiedMs)]
    .sort((a, b) => (a.at(-1)?.modifiedMs ?? 0) - (b.at(-1)?.modifiedMs ?? 0))
    .flat();
}

/** logrotate gives the newest file the lowest count, and Log4j the highest. */
function countsUp(byCount: readonly RotatedFile[]): boolean {
  const gaps = [true, false].flatMap((isGzip) => {
    const times = byCount.filter((file) => file.isGzip === isGzip).map((file) => file.modifiedMs);
    return times.slice(1).map((timeMs, index) => timeMs - (times[index] ?? 0));
  });
  return gaps.every((gap) => gap >= 0) && gaps.some((gap) => gap >= DISTINCT_MS);
}
