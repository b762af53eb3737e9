import { groupWithin, sum } from '../../../../lib/collections.js';
import type { Attributes } from '../../../../model/event/attribute-map.js';
import { attributesOf, type Digest } from '../../../../model/event/index.js';
import type { Trace } from '../../../../model/trace.js';
import { sizeOf } from '../../../../storage/ports/broker-record.js';
import type { BrokerPage, BrokerPlace } from '../../../../storage/ports/index.js';
import { LOOKUP_BYTES, SCAN_BYTES } from '../actor-log-reader.js';
import type { Note, NotedEvent } from '../batch.js';
import type { CachedRecord, EventCache } from '../event-cache.js';
import type { LoggedEvent, Reader, Scan } from '../partition-log.js';
import { fromRecord } from './broker-binding.js';

/** Roughly what the objects of a cached event take. */
const EVENT_OVERHEAD_BYTES = 400;
/** A page of small or compressed records can outgrow the whole cache, and would never stay in it. */
const STRETCH_BYTES_MAX = 2 * SCAN_BYTES;

export class BrokerEvent implements LoggedEvent {
  readonly offset: number;
  readonly timeMs: number;
  readonly json: Uint8Array;
  readonly key: string | null;
  readonly digest: Digest;
  readonly expiresAtMs: number;
  readonly note: Note | undefined;
  readonly trace: Trace | null;
  #attributes: Attributes | undefined;

  constructor(event: NotedEvent, offset: number, timeMs: number) {
    this.offset = offset;
    this.timeMs = timeMs;
    this.json = event.json;
    this.key = event.key;
    this.digest = event.digest;
    this.expiresAtMs = event.expiresAtMs ?? Infinity;
    this.note = event.note;
    this.trace = event.trace;
  }

  get bytes(): number {
    return this.json.length;
  }

  get attributes(): Attributes {
    return (this.#attributes ??= attributesOf(this.json));
  }
}

/** All the events from some offset up to `nextOffset`. */
export type Stretch = Scan;

export function stretchOf({ records, nextOffset }: BrokerPage, place: BrokerPlace): Stretch {
  const [taken = []] = groupWithin(
    records,
    STRETCH_BYTES_MAX,
    (record) => sizeOf(record) + EVENT_OVERHEAD_BYTES,
  );
  return {
    events: taken.map(
      (record) => new BrokerEvent(fromRecord(record, place), record.offset, record.timeMs),
    ),
    nextOffset: records[taken.length]?.offset ?? nextOffset,
  };
}

/** Reads a log whose offsets have gaps, through the worker's cache. */
export class BrokerReader implements Reader {
  readonly #cache: EventCache;
  readonly #fetch: (offset: number, maxBytes: number) => Promise<Stretch>;
  /** By each offset at which a reader can come to stand: its stretch, and the place of the next event. */
  readonly #places = new Map<number, readonly [Stretch, number]>();
  readonly #cached = new Set<CachedRecord>();

  constructor(cache: EventCache, fetch: (offset: number, maxBytes: number) => Promise<Stretch>) {
    this.#cache = cache;
    this.#fetch = fetch;
  }

  /** The cache may evict it at any time. */
  remember(fromOffset: number, stretch: Stretch): void {
    const { events, nextOffset } = stretch;
    const offsets: number[] = [];
    const note = (offset: number, place: number) => {
      if (offset >= nextOffset) return;
      this.#places.set(offset, [stretch, place]);
      offsets.push(offset);
    };
    note(fromOffset, 0);
    events.forEach(({ offset }, place) => {
      note(offset, place);
      if (events[place + 1]?.offset !== offset + 1) note(offset + 1, place + 1);
    });
    const record: CachedRecord = {
      bytes: sum(events, ({ bytes }) => bytes) + offsets.length * EVENT_OVERHEAD_BYTES,
      evict: () => {
        this.#cached.delete(record);
        for (const offset of offsets)
          if (this.#places.get(offset)?.[0] === stretch) this.#places.delete(offset);
      },
    };
    this.#cached.add(record);
    this.#cache.add(record);
  }

  async scan(offset: number, maxEvents: number): Promise<Scan> {
    const events: LoggedEvent[] = [];
    let nextOffset = offset;
    let bytes = 0;
    let found: readonly [Stretch, number] | undefined =
      this.#places.get(offset) ?? (await this.#load(offset, SCAN_BYTES));
    while (found) {
      const [stretch, place] = found;
      for (const event of stretch.events.slice(place, place + maxEvents + 1)) {
        if (events.length >= maxEvents || bytes >= SCAN_BYTES)
          return { events, nextOffset: event.offset };
        events.push(event);
        bytes += event.bytes;
      }
      ({ nextOffset } = stretch);
      found = this.#places.get(nextOffset);
    }
    return { events, nextOffset };
  }

  async lookUp(offsets: readonly number[]): Promise<(LoggedEvent | undefined)[]> {
    const found: (LoggedEvent | undefined)[] = [];
    for (const offset of offsets) {
      const [{ events }, place] =
        this.#places.get(offset) ?? (await this.#load(offset, LOOKUP_BYTES));
      found.push(events[place]?.offset === offset ? events[place] : undefined);
    }
    return found;
  }

  dispose(): void {
    for (const record of this.#cached) this.#cache.remove(record);
  }

  async #load(offset: number, maxBytes: number): Promise<readonly [Stretch, number]> {
    const stretch = await this.#fetch(offset, maxBytes);
    if (stretch.nextOffset > offset) this.remember(offset, stretch);
    return [stretch, 0];
  }
}
