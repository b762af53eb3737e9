import { hash } from 'node:crypto';
import { z } from '../../index.js';
import type { Listed } from './bucket.js';
import { fingerprintOf, History } from './read-ranges.js';
import type { SourceConfig } from './settings.js';

/** Objects that are remembered one by one. Each takes 15 bytes of the position. */
const RECENT_MAX = 1000;
/** Unread objects that are kept of one listing. The rest wait for the next. */
const UNREAD_MAX = 10_000;

const place = z.object({ timeMs: z.number(), key: z.string() });
const storedPosition = z.object({
  scope: z.string(),
  floor: place.optional(),
  recent: z.array(z.string()),
  begun: z.array(z.tuple([z.string(), z.int()])),
  /** Version 0.1 stored none. */
  history: z.string().optional(),
});

type Place = z.output<typeof place>;
type Listing = AsyncIterable<Listed> | Iterable<Listed>;
type Settings = Pick<SourceConfig, 'bucket' | 'prefix' | 'order' | 'since' | 'lateMs'>;

/** S3 lists keys by their UTF-8, and JavaScript compares UTF-16. */
const byKey = (a: Place, b: Place) => Buffer.compare(Buffer.from(a.key), Buffer.from(b.key));
const ORDERS = { key: byKey, time: (a: Place, b: Place) => a.timeMs - b.timeMs || byKey(a, b) };

const markOf = ({ key, etag, timeMs }: Listed) =>
  hash('sha256', JSON.stringify([key, etag, timeMs]), 'base64url').slice(0, 12);

/**
 * Which objects have been read, in bounded space: a list of those above a floor, and a history of
 * those up to it. In the order of keys no listing goes below the floor, so there is no history.
 */
export class Ledger {
  readonly #settings: Settings;
  readonly #scope: string;
  readonly #compare: (a: Place, b: Place) => number;
  #floor: Place | undefined;
  #recentMarks = new Set<string>();
  /** The objects of those marks, in order. Each listing gives them anew. */
  #recent: Listed[] = [];
  /** By mark, where to go on in an object. */
  #begun = new Map<string, number>();
  #history = new History('');
  /** The position had a floor and no history, so all that is below the floor is taken as read. */
  #lacksHistory = false;

  constructor(settings: Settings, position: string | undefined) {
    this.#settings = settings;
    this.#scope = JSON.stringify([settings.bucket, settings.prefix, settings.order]);
    this.#compare = ORDERS[settings.order];
    const stored = position === undefined ? undefined : storedPosition.parse(JSON.parse(position));
    if (stored?.scope !== this.#scope) return;
    this.#floor = stored.floor;
    this.#recentMarks = new Set(stored.recent);
    this.#begun = new Map(stored.begun);
    this.#history = new History(stored.history ?? '');
    this.#lacksHistory = stored.history === undefined;
  }

  get position(): string {
    const [recent, begun] = [[...this.#recentMarks], [...this.#begun]];
    const history = this.#lacksHistory ? undefined : this.#history.text;
    return JSON.stringify({ scope: this.#scope, floor: this.#floor, recent, begun, history });
  }

  /** The key after which a listing may start. */
  get startAfter(): string | undefined {
    return this.#settings.order === 'key' ? this.#floor?.key : undefined;
  }

  /**
   * The first unread objects of a listing, in order, and the number of all. `doubted` of them may
   * have been read before. It forgets what is gone, and may go through the listing twice.
   */
  async survey(listing: Listing): Promise<{ unread: Listed[]; count: number; doubted: number }> {
    const first = await this.#pass(listing);
    if (!first.isStale) return first;
    const second = await this.#pass(listing);
    return { ...second, doubted: first.doubted + second.doubted };
  }

  async #pass(listing: Listing) {
    const sinceMs = this.#settings.since ? Date.parse(this.#settings.since) : -Infinity;
    const firstOf = (objects: Listed[]) => objects.sort(this.#compare).slice(0, UNREAD_MAX);
    const recent: Listed[] = [];
    const begun = new Map<string, number>();
    let unread: Listed[] = [];
    let count = 0;
    const adopted = new History('');
    this.#history.beginListing();
    for await (const object of listing) {
      const isFolder = object.size === 0 && object.key.endsWith('/');
      if (isFolder || object.timeMs < sinceMs) continue;
      const mark = markOf(object);
      if (this.#isBelowFloor(object)) {
        if (this.#settings.order === 'key') continue;
        const fingerprint = fingerprintOf(mark, object.timeMs);
        if (this.#lacksHistory) adopted.add(fingerprint, false);
        if (this.#lacksHistory || !this.#history.isUnread(fingerprint)) continue;
      } else if (this.#recentMarks.has(mark)) {
        recent.push(object);
        continue;
      }
      if (this.#begun.has(mark)) begun.set(mark, this.offsetIn(object));
      count++;
      if (unread.push(object) === 2 * UNREAD_MAX) unread = firstOf(unread);
    }
    this.#recent = recent.sort(this.#compare);
    this.#recentMarks = new Set(recent.map(markOf));
    const outcome = this.#history.endListing();
    // The next pass finds more objects, which may have been begun.
    if (!outcome.isStale) this.#begun = begun;
    if (this.#lacksHistory) [this.#history, this.#lacksHistory] = [adopted, false];
    return { unread: firstOf(unread), count, ...outcome };
  }

  #isBelowFloor(object: Listed): boolean {
    return this.#floor !== undefined && this.#compare(object, this.#floor) <= 0;
  }

  /** False if finishing it would raise the floor to where objects may still appear. */
  hasRoomFor(object: Listed, listedAtMs: number): boolean {
    const [oldest] = this.#recent;
    if (!oldest || this.#recent.length < RECENT_MAX || this.#isBelowFloor(object)) return true;
    const floor = this.#compare(object, oldest) < 0 ? object : oldest;
    return floor.timeMs < listedAtMs - this.#settings.lateMs;
  }

  offsetIn(object: Listed): number {
    return this.#begun.get(markOf(object)) ?? 0;
  }

  advance(object: Listed, offset: number): void {
    this.#begun.set(markOf(object), offset);
  }

  /** Objects are finished in the order that `survey` gave, so the floor passes no unread one. */
  finish(object: Listed): void {
    this.#begun.delete(markOf(object));
    if (this.#isBelowFloor(object))
      return this.#history.add(fingerprintOf(markOf(object), object.timeMs));
    this.#recentMarks.add(markOf(object));
    const before = this.#recent.findLastIndex((other) => this.#compare(other, object) < 0);
    this.#recent.splice(before + 1, 0, object);
    const oldest = this.#recent.length > RECENT_MAX ? this.#recent.shift() : undefined;
    if (!oldest) return;
    this.#recentMarks.delete(markOf(oldest));
    this.#floor = { timeMs: oldest.timeMs, key: oldest.key };
    if (this.#settings.order === 'time')
      this.#history.add(fingerprintOf(markOf(oldest), oldest.timeMs));
  }
}
