import { sum } from '../../../model/collections.js';
import type { Limits } from '../../../model/limits.js';
import type { Position } from '../../../model/topic.js';
import type { LogExtent, LogQuery, LogRecord, StateChange } from '../../../storage/ports/index.js';
import type { ActorContext, TurnEnd } from '../../runtime/actor.js';
import type { Appended } from '../protocol.js';
import type { EventCache } from './event-cache.js';
import { LogReader } from './log-reader.js';
import { encodeRecord, type NotedEvent } from './record.js';
import { RetryWindow } from './retry-window.js';

/** A record is the unit of reading, of trimming and of damage, so a large batch makes several. */
const RECORD_BYTES = 64 * 1024;

/**
 * The log that an actor owns. Appends get their offsets at once, become readable when the turn
 * seals them, and reach storage in the turn's commit.
 */
export class ActorLog {
  readonly reader: LogReader;
  readonly #context: ActorContext;
  readonly #limits: Limits;
  #extent: LogExtent;
  #unsealed: NotedEvent[] = [];
  #retries: RetryWindow | undefined;

  private constructor(context: ActorContext, limits: Limits, cache: EventCache, extent: LogExtent) {
    this.#context = context;
    this.#limits = limits;
    this.#extent = extent;
    this.reader = new LogReader(context, cache);
  }

  static async claim(
    context: ActorContext,
    { limits, cache }: { limits: Limits; cache: EventCache },
  ): Promise<ActorLog> {
    return new ActorLog(context, limits, cache, await context.storage.log.claim(context.fence));
  }

  /** What can be read. */
  get extent(): LogExtent {
    return this.#extent;
  }

  /** Must have resolved before `append`. Only a log that is written to pays for it. */
  async prepareToAppend(): Promise<void> {
    if (this.#retries) return;
    const { retryEvents, retryWindowMs } = this.#limits;
    const { endOffset } = this.#extent;
    const retries = new RetryWindow(this.#limits);
    const recent = await this.locate(this.#context.clock.now() - retryWindowMs);
    for (let offset = Math.max(recent, endOffset - retryEvents); offset < endOffset;) {
      const { events, nextOffset } = await this.reader.scan(offset, Infinity);
      for (const event of events) {
        if (!event.note) retries.add(event.digest, event.offset, event.timeMs);
      }
      offset = nextOffset;
    }
    this.#retries = retries;
  }

  /** An event with a note is the mesh's own copy of another, and never counts as a retry. */
  append(events: readonly NotedEvent[], keepRepeats = false): Appended {
    const retries = this.#retries;
    if (!retries) throw new Error('the log is not prepared');
    const nowMs = this.#context.clock.now();
    retries.forgetOld(nowMs);
    const duplicates: number[] = [];
    const offsets = events.map((event, index) => {
      const first = keepRepeats || event.note ? undefined : retries.find(event.digest);
      if (first !== undefined) {
        duplicates.push(index);
        return first;
      }
      const offset = this.#extent.endOffset + this.#unsealed.push(event) - 1;
      if (!event.note) retries.add(event.digest, offset, nowMs);
      return offset;
    });
    return { offsets, duplicates };
  }

  /** Makes the turn's appends readable. If there were any, returns the commit that stores them. */
  seal(): TurnEnd['commit'] {
    const { clock, storage, fence } = this.#context;
    this.#retries?.forgetOld(clock.now());
    if (this.#unsealed.length === 0) return undefined;
    const before = this.#extent;
    const timeMs = Math.max(clock.now(), before.newestMs);
    let { endOffset } = before;
    const records = splitIntoRecords(this.#unsealed).map((batch): LogRecord => {
      const { record, events } = encodeRecord(endOffset, timeMs, batch);
      this.reader.hold(events);
      endOffset = record.endOffset;
      return record;
    });
    this.#unsealed = [];
    this.#extent = {
      ...before,
      endOffset,
      bytes: before.bytes + sum(records, ({ bytes }) => bytes.length),
      oldestMs: Math.min(before.oldestMs, timeMs),
      newestMs: timeMs,
    };
    return async (change: StateChange | undefined) => {
      await storage.log.append(fence, records, change);
      for (const record of records) this.reader.cache(record);
    };
  }

  async locate(position: Position): Promise<number> {
    const { firstOffset, endOffset, oldestMs, newestMs } = this.#extent;
    if (position === 'earliest' || (position !== 'latest' && position <= oldestMs))
      return firstOffset;
    if (position === 'latest' || position > newestMs) return endOffset;
    return this.seek({ timeMs: position });
  }

  seek(query: LogQuery): Promise<number> {
    return this.#context.storage.log.seek(this.#context.fence.actor, query);
  }

  /** Call it only while nothing is sealed and uncommitted. It may free less than it is asked. */
  async trim(beforeOffset: number): Promise<void> {
    this.#extent = await this.#context.storage.log.trim(this.#context.fence, beforeOffset);
  }

  destroy(): Promise<void> {
    return this.#context.storage.log.destroy(this.#context.fence);
  }
}

function splitIntoRecords(events: readonly NotedEvent[]): NotedEvent[][] {
  const batches: NotedEvent[][] = [];
  let batch: NotedEvent[] = [];
  let bytes = Infinity;
  for (const event of events) {
    bytes += event.json.length;
    if (bytes > RECORD_BYTES) {
      batches.push((batch = []));
      bytes = event.json.length;
    }
    batch.push(event);
  }
  return batches;
}
