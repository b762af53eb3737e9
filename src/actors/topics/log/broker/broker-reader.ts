import type { Cached } from '../../../../lib/cache-budget.js';
import { groupWithin, sum } from '../../../../lib/collections.js';
import type { Attributes } from '../../../../model/event/attribute-map.js';
import { attributesOf, type Digest } from '../../../../model/event/index.js';
import type { Trace } from '../../../../model/trace.js';
import { sizeOf } from '../../../../storage/ports/broker-record.js';
import type { BrokerPage, BrokerPlace } from '../../../../storage/ports/index.js';
import type { Note, NotedEvent } from '../batch.js';
import type { EventCache } from '../event-cache.js';
import {
  type LoggedEvent,
  type LogPage,
  type LogReader,
  LOOKUP_BYTES,
  SCAN_BYTES,
} from '../partition-log.js';
import { fromRecord } from './broker-binding.js';

/** Roughly what the objects of a cached event take. */
const EVENT_OVERHEAD_BYTES = 400;
/** A page of small or compressed records can outgrow the whole cache, and would never stay in it. */
const PAGE_BYTES_MAX = 2 * SCAN_BYTES;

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

export function toLogPage({ records, nextOffset }: BrokerPage, place: BrokerPlace): LogPage {
  const [taken = []] = groupWithin(
    records,
    PAGE_BYTES_MAX,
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
export class BrokerReader implements LogReader {
  readonly #cache: EventCache;
  readonly #fetch: (offset: number, maxBytes: number) => Promise<LogPage>;
  /** For each offset that a read may start at: its page, and the index of the next event in that. */
  readonly #byOffset = new Map<number, readonly [LogPage, number]>();
  readonly #cached = new Set<Cached>();

  constructor(cache: EventCache, fetch: (offset: number, maxBytes: number) => Promise<LogPage>) {
    this.#cache = cache;
    this.#fetch = fetch;
  }

  /** The cache may evict it at any time. */
  remember(fromOffset: number, page: LogPage): void {
    const { events, nextOffset } = page;
    const offsets: number[] = [];
    const note = (offset: number, index: number) => {
      if (offset >= nextOffset) return;
      this.#byOffset.set(offset, [page, index]);
      offsets.push(offset);
    };
    note(fromOffset, 0);
    events.forEach(({ offset }, index) => {
      note(offset, index);
      if (events[index + 1]?.offset !== offset + 1) note(offset + 1, index + 1);
    });
    const record: Cached = {
      bytes: sum(events, ({ bytes }) => bytes) + offsets.length * EVENT_OVERHEAD_BYTES,
      evict: () => {
        this.#cached.delete(record);
        for (const offset of offsets)
          if (this.#byOffset.get(offset)?.[0] === page) this.#byOffset.delete(offset);
      },
    };
    this.#cached.add(record);
    this.#cache.add(record);
  }

  async scan(offset: number, maxEvents: number): Promise<LogPage> {
    const events: LoggedEvent[] = [];
    let nextOffset = offset;
    let bytes = 0;
    let found: readonly [LogPage, number] | undefined =
      this.#byOffset.get(offset) ?? (await this.#load(offset, SCAN_BYTES));
    while (found) {
      const [page, index] = found;
      for (const event of page.events.slice(index, index + maxEvents + 1)) {
        if (events.length >= maxEvents || bytes >= SCAN_BYTES)
          return { events, nextOffset: event.offset };
        events.push(event);
        bytes += event.bytes;
      }
      ({ nextOffset } = page);
      found = this.#byOffset.get(nextOffset);
    }
    return { events, nextOffset };
  }

  async lookUp(offsets: readonly number[]): Promise<(LoggedEvent | undefined)[]> {
    const found: (LoggedEvent | undefined)[] = [];
    for (const offset of offsets) {
      const [{ events }, index] =
        this.#byOffset.get(offset) ?? (await this.#load(offset, LOOKUP_BYTES));
      found.push(events[index]?.offset === offset ? events[index] : undefined);
    }
    return found;
  }

  dispose(): void {
    for (const record of this.#cached) this.#cache.remove(record);
  }

  async #load(offset: number, maxBytes: number): Promise<readonly [LogPage, number]> {
    const page = await this.#fetch(offset, maxBytes);
    if (page.nextOffset > offset) this.remember(offset, page);
    return [page, 0];
  }
}
