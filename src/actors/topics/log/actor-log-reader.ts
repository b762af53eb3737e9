import type { Cached } from '../../../lib/cache-budget.js';
import { partitionPoint } from '../../../lib/collections.js';
import { hasCode } from '../../../model/errors.js';
import type { LogExtent, LogRecord } from '../../../storage/ports/index.js';
import { confirmDamage, readFrom } from '../../../storage/ports/log-read.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { EventCache } from './event-cache.js';
import {
  type LoggedEvent,
  type LogPage,
  type LogReader,
  LOOKUP_BYTES,
  SCAN_BYTES,
} from './partition-log.js';
import { OpenRecord, RecordedEvent } from './record.js';

/** Roughly what the objects of a cached record take, and what each event adds to them. */
const RECORD_OVERHEAD_BYTES = 1000;
const EVENT_OVERHEAD_BYTES = 150;
/** A scan for fewer events than this is not likely to go on. */
const FEW_EVENTS = 16;
/** Of events that lie far apart, so many are read at once. */
const LOOKUPS_AT_ONCE = 8;

/** Reads one log through the worker's cache, so that all its readers share each open record. */
export class ActorLogReader implements LogReader {
  readonly #context: ActorContext;
  readonly #cache: EventCache;
  readonly #extent: () => LogExtent;
  /** In the order of their offsets. */
  readonly #records: OpenRecord[] = [];
  /** With the offset at which each ends. */
  readonly #cached = new Map<Cached, number>();

  constructor(context: ActorContext, cache: EventCache, extent: () => LogExtent) {
    this.#context = context;
    this.#cache = cache;
    this.#extent = extent;
  }

  /** Makes a record readable before storage has it. It stays until `cache` is called. */
  hold(record: OpenRecord): void {
    this.#records.splice(this.#indexOf(record.stored.firstOffset), 0, record);
  }

  /** Hands a stored record that is held to the cache, which may evict it at any time. */
  cache({ firstOffset, endOffset, bytes }: LogRecord): void {
    const record: Cached = {
      bytes:
        bytes.length + RECORD_OVERHEAD_BYTES + (endOffset - firstOffset) * EVENT_OVERHEAD_BYTES,
      evict: () => {
        this.#cached.delete(record);
        this.#records.splice(this.#indexOf(firstOffset), 1);
      },
    };
    this.#cached.set(record, endOffset);
    this.#cache.add(record);
  }

  async scan(offset: number, maxEvents: number): Promise<LogPage> {
    let record = this.#recordAt(offset);
    if (!record) {
      const maxBytes = maxEvents < FEW_EVENTS ? LOOKUP_BYTES : SCAN_BYTES;
      const { events, nextOffset } = await this.#fetch(offset, maxBytes);
      return {
        events: events.slice(0, maxEvents),
        nextOffset: events[maxEvents]?.offset ?? nextOffset,
      };
    }
    const events: LoggedEvent[] = [];
    for (let bytes = 0; events.length < maxEvents && bytes < SCAN_BYTES;) {
      record = this.#recordAt(offset + events.length, record);
      if (!record) break;
      const event = new RecordedEvent(record, offset + events.length);
      events.push(event);
      bytes += event.bytes;
    }
    return { events, nextOffset: offset + events.length };
  }

  async lookUp(offsets: readonly number[]): Promise<(LoggedEvent | undefined)[]> {
    const found: (LoggedEvent | undefined)[] = [];
    let record: OpenRecord | undefined;
    for (const offset of offsets) {
      record = this.#recordAt(offset, record);
      const event = record
        ? new RecordedEvent(record, offset)
        : await this.#fetchFirst(offsets.slice(found.length));
      found.push(event?.offset === offset ? event : undefined);
    }
    return found;
  }

  forgetBefore(offset: number): void {
    for (const [record, endOffset] of this.#cached) {
      if (endOffset <= offset) this.#cache.remove(record);
    }
  }

  dispose(): void {
    this.forgetBefore(Infinity);
  }

  /** `likely` is tried first. */
  #recordAt(offset: number, likely?: OpenRecord): OpenRecord | undefined {
    if (likely && likely.stored.firstOffset <= offset && offset < likely.stored.endOffset)
      return likely;
    const record = this.#records[this.#indexOf(offset)];
    return record && record.stored.firstOffset <= offset ? record : undefined;
  }

  /** Of the first record that ends after the offset. */
  #indexOf(offset: number): number {
    return partitionPoint(this.#records, ({ stored }) => stored.endOffset <= offset);
  }

  /** Reads the first of the events. Some that its read will not reach go into the cache meanwhile. */
  async #fetchFirst(offsets: readonly number[]): Promise<LoggedEvent | undefined> {
    const { firstOffset, endOffset, bytes } = this.#extent();
    // A read ends with the record that takes it past its limit.
    const reach = (2 * LOOKUP_BYTES * (endOffset - firstOffset)) / Math.max(1, bytes);
    const starts: number[] = [];
    for (const offset of offsets) {
      if (offset <= (starts.at(-1) ?? -Infinity) + reach || this.#recordAt(offset)) continue;
      if (starts.push(offset) === LOOKUPS_AT_ONCE) break;
    }
    const [page] = await Promise.all(starts.map((start) => this.#fetch(start, LOOKUP_BYTES)));
    return page?.events[0];
  }

  async #fetch(offset: number, maxBytes: number): Promise<LogPage> {
    const { storage, fence } = this.#context;
    const { firstOffset, endOffset } = this.#extent();
    const from = Math.max(offset, firstOffset);
    if (from >= endOffset) return { events: [], nextOffset: from };
    const { records, nextOffset } = await readFrom(storage.log, fence.actor, from, maxBytes);
    const events: LoggedEvent[][] = [];
    for (const record of records) events.push(await this.#decode(record));
    return { events: events.flat().filter((event) => event.offset >= offset), nextOffset };
  }

  async #decode(record: LogRecord): Promise<LoggedEvent[]> {
    const { storage, logger, fence } = this.#context;
    try {
      const opened = OpenRecord.open(record);
      if (!this.#recordAt(record.firstOffset)) {
        this.hold(opened);
        this.cache(record);
      }
      return opened.events();
    } catch (error) {
      // A record from a newer release is not damaged: skipping it would lose good events.
      if (!hasCode(error, 'RECORD_UNREADABLE')) throw error;
      await confirmDamage(storage.log, fence.actor, record);
      const { firstOffset, endOffset } = record;
      logger.error(
        { actor: fence.actor, firstOffset, endOffset, cause: error.message },
        'skipping a log record that cannot be read',
      );
      return [];
    }
  }
}
