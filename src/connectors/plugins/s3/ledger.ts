import { hash } from 'node:crypto';
import { z } from '../../index.js';
import type { Listed } from './bucket.js';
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
});

type Place = z.output<typeof place>;
type Settings = Pick<SourceConfig, 'bucket' | 'prefix' | 'order' | 'since' | 'lateMs'>;

/** S3 lists keys by their UTF-8, and JavaScript compares UTF-16. */
const byKey = (a: Place, b: Place) => Buffer.compare(Buffer.from(a.key), Buffer.from(b.key));
const ORDERS = { key: byKey, time: (a: Place, b: Place) => a.timeMs - b.timeMs || byKey(a, b) };

const markOf = ({ key, etag, timeMs }: Listed) =>
  hash('sha256', JSON.stringify([key, etag, timeMs]), 'base64url').slice(0, 12);

/**
 * Which objects have been read, in bounded space: all up to a floor, and a list of those above it.
 * So one that appears out of order is still found, as long as the floor has not passed its place.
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

  constructor(settings: Settings, position: string | undefined) {
    this.#settings = settings;
    this.#scope = JSON.stringify([settings.bucket, settings.prefix, settings.order]);
    this.#compare = ORDERS[settings.order];
    const stored = position === undefined ? undefined : storedPosition.parse(JSON.parse(position));
    if (stored?.scope !== this.#scope) return;
    this.#floor = stored.floor;
    this.#recentMarks = new Set(stored.recent);
    this.#begun = new Map(stored.begun);
  }

  get position(): string {
    const [recent, begun] = [[...this.#recentMarks], [...this.#begun]];
    return JSON.stringify({ scope: this.#scope, floor: this.#floor, recent, begun });
  }

  /** The key after which a listing may start. */
  get startAfter(): string | undefined {
    return this.#settings.order === 'key' ? this.#floor?.key : undefined;
  }

  /** The first unread objects of a listing, in order, and the number of all. Forgets what is gone. */
  async survey(
    listing: AsyncIterable<Listed> | Iterable<Listed>,
  ): Promise<{ unread: Listed[]; count: number }> {
    const sinceMs = this.#settings.since ? Date.parse(this.#settings.since) : -Infinity;
    const firstOf = (objects: Listed[]) => objects.sort(this.#compare).slice(0, UNREAD_MAX);
    const recent: Listed[] = [];
    const begun = new Map<string, number>();
    let unread: Listed[] = [];
    let count = 0;
    for await (const object of listing) {
      const isFolder = object.size === 0 && object.key.endsWith('/');
      if (isFolder || object.timeMs < sinceMs) continue;
      if (this.#floor && this.#compare(object, this.#floor) <= 0) continue;
      const mark = markOf(object);
      if (this.#recentMarks.has(mark)) {
        recent.push(object);
        continue;
      }
      if (this.#begun.has(mark)) begun.set(mark, this.offsetIn(object));
      count++;
      if (unread.push(object) === 2 * UNREAD_MAX) unread = firstOf(unread);
    }
    this.#recent = recent.sort(this.#compare);
    this.#recentMarks = new Set(recent.map(markOf));
    this.#begun = begun;
    return { unread: firstOf(unread), count };
  }

  /** False if finishing it would raise the floor to where objects may still appear. */
  hasRoomFor(object: Listed, listedAtMs: number): boolean {
    const [oldest] = this.#recent;
    if (!oldest || this.#recent.length < RECENT_MAX) return true;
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
    this.#recentMarks.add(markOf(object));
    const before = this.#recent.findLastIndex((other) => this.#compare(other, object) < 0);
    this.#recent.splice(before + 1, 0, object);
    const oldest = this.#recent.length > RECENT_MAX ? this.#recent.shift() : undefined;
    if (!oldest) return;
    this.#recentMarks.delete(markOf(oldest));
    this.#floor = { timeMs: oldest.timeMs, key: oldest.key };
  }
}
