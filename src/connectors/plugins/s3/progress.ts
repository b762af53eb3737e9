import { hash } from 'node:crypto';
import { z } from '../../index.js';
import type { ListedObject } from './bucket.js';
import { fingerprintOf, ReadRanges } from './read-ranges.js';
import type { SourceConfig } from './settings.js';

/** Objects that are remembered one by one. Each takes 15 bytes of the position. */
const RECENT_MAX = 1000;
/** Unread objects that are kept of one listing. The rest wait for the next. */
const UNREAD_MAX = 10_000;

/** What objects are ordered by. */
const objectRank = z.object({ timeMs: z.number(), key: z.string() });
const storedPosition = z.object({
  scope: z.string(),
  floor: objectRank.optional(),
  recent: z.array(z.string()),
  begun: z.array(z.tuple([z.string(), z.int()])),
  /** The `ReadRanges`. Version 0.1 stored none. */
  history: z.string().optional(),
});

type ObjectRank = z.output<typeof objectRank>;
type BucketListing = AsyncIterable<ListedObject> | Iterable<ListedObject>;
type ProgressSettings = Pick<SourceConfig, 'bucket' | 'prefix' | 'order' | 'since' | 'lateMs'>;

/** S3 lists keys by their UTF-8, and JavaScript compares UTF-16. */
const byKey = (a: ObjectRank, b: ObjectRank) =>
  Buffer.compare(Buffer.from(a.key), Buffer.from(b.key));
const ORDERS = {
  key: byKey,
  time: (a: ObjectRank, b: ObjectRank) => a.timeMs - b.timeMs || byKey(a, b),
};

const versionIdOf = ({ key, etag, timeMs }: ListedObject) =>
  hash('sha256', JSON.stringify([key, etag, timeMs]), 'base64url').slice(0, 12);

/**
 * Which objects have been read, in bounded space. The latest are listed one by one. Those up to a
 * floor are summed up in `ReadRanges`, unless the order is by key: then no listing goes below the floor.
 */
export class BucketProgress {
  readonly #settings: ProgressSettings;
  readonly #scope: string;
  readonly #compare: (a: ObjectRank, b: ObjectRank) => number;
  #floor: ObjectRank | undefined;
  #recentIds = new Set<string>();
  /** The objects of those ids, in order. Each listing gives them anew. */
  #recent: ListedObject[] = [];
  /** By version id, the offset in each object that is partly read. */
  #begun = new Map<string, number>();
  #ranges = new ReadRanges('');
  /** The position had a floor and no ranges, so all that is below the floor is taken as read. */
  #lacksRanges = false;

  constructor(settings: ProgressSettings, position: string | undefined) {
    this.#settings = settings;
    this.#scope = JSON.stringify([settings.bucket, settings.prefix, settings.order]);
    this.#compare = ORDERS[settings.order];
    const stored = position === undefined ? undefined : storedPosition.parse(JSON.parse(position));
    if (stored?.scope !== this.#scope) return;
    this.#floor = stored.floor;
    this.#recentIds = new Set(stored.recent);
    this.#begun = new Map(stored.begun);
    this.#ranges = new ReadRanges(stored.history ?? '');
    this.#lacksRanges = stored.history === undefined;
  }

  get position(): string {
    const [recent, begun] = [[...this.#recentIds], [...this.#begun]];
    const history = this.#lacksRanges ? undefined : this.#ranges.text;
    return JSON.stringify({ scope: this.#scope, floor: this.#floor, recent, begun, history });
  }

  /** The key after which a listing may start. */
  get startAfter(): string | undefined {
    return this.#settings.order === 'key' ? this.#floor?.key : undefined;
  }

  /**
   * The first unread objects of a listing, in order, and the number of all. `uncertain` of them may
   * have been read before. It forgets what is gone, and may go through the listing twice.
   */
  async findUnread(listing: BucketListing) {
    const first = await this.#scan(listing);
    if (!first.isStale) return first;
    const second = await this.#scan(listing);
    return { ...second, uncertain: first.uncertain + second.uncertain };
  }

  async #scan(listing: BucketListing) {
    const sinceMs = this.#settings.since ? Date.parse(this.#settings.since) : -Infinity;
    const firstOf = (objects: ListedObject[]) => objects.sort(this.#compare).slice(0, UNREAD_MAX);
    const recent: ListedObject[] = [];
    const begun = new Map<string, number>();
    let unread: ListedObject[] = [];
    let count = 0;
    const adopted = new ReadRanges('');
    this.#ranges.beginListing();
    for await (const object of listing) {
      const isFolder = object.size === 0 && object.key.endsWith('/');
      if (isFolder || object.timeMs < sinceMs) continue;
      const versionId = versionIdOf(object);
      if (this.#isBelowFloor(object)) {
        if (this.#settings.order === 'key') continue;
        const fingerprint = fingerprintOf(versionId, object.timeMs);
        if (this.#lacksRanges) adopted.add(fingerprint, false);
        if (this.#lacksRanges || !this.#ranges.isUnread(fingerprint)) continue;
      } else if (this.#recentIds.has(versionId)) {
        recent.push(object);
        continue;
      }
      if (this.#begun.has(versionId)) begun.set(versionId, this.offsetIn(object));
      count++;
      if (unread.push(object) === 2 * UNREAD_MAX) unread = firstOf(unread);
    }
    this.#recent = recent.sort(this.#compare);
    this.#recentIds = new Set(recent.map(versionIdOf));
    const outcome = this.#ranges.endListing();
    // The next scan finds more objects, which may have been begun.
    if (!outcome.isStale) this.#begun = begun;
    if (this.#lacksRanges) [this.#ranges, this.#lacksRanges] = [adopted, false];
    return { unread: firstOf(unread), count, ...outcome };
  }

  #isBelowFloor(object: ListedObject): boolean {
    return this.#floor !== undefined && this.#compare(object, this.#floor) <= 0;
  }

  /** False if finishing it would raise the floor to where objects may still appear. */
  hasRoomFor(object: ListedObject, listedAtMs: number): boolean {
    const [oldest] = this.#recent;
    if (!oldest || this.#recent.length < RECENT_MAX || this.#isBelowFloor(object)) return true;
    const floor = this.#compare(object, oldest) < 0 ? object : oldest;
    return floor.timeMs < listedAtMs - this.#settings.lateMs;
  }

  offsetIn(object: ListedObject): number {
    return this.#begun.get(versionIdOf(object)) ?? 0;
  }

  advance(object: ListedObject, offset: number): void {
    this.#begun.set(versionIdOf(object), offset);
  }

  /** Objects are finished in the order that `findUnread` gave, so the floor passes no unread one. */
  finish(object: ListedObject): void {
    this.#begun.delete(versionIdOf(object));
    if (this.#isBelowFloor(object))
      return this.#ranges.add(fingerprintOf(versionIdOf(object), object.timeMs));
    this.#recentIds.add(versionIdOf(object));
    const before = this.#recent.findLastIndex((other) => this.#compare(other, object) < 0);
    this.#recent.splice(before + 1, 0, object);
    const oldest = this.#recent.length > RECENT_MAX ? this.#recent.shift() : undefined;
    if (!oldest) return;
    this.#recentIds.delete(versionIdOf(oldest));
    this.#floor = { timeMs: oldest.timeMs, key: oldest.key };
    if (this.#settings.order === 'time')
      this.#ranges.add(fingerprintOf(versionIdOf(oldest), oldest.timeMs));
  }
}
