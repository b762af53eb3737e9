import { sum } from '../../../lib/collections.js';
import type { Position } from '../../../model/topic.js';
import type { LogExtent, LogQuery } from '../../../storage/ports/index.js';
import { incompleteRead } from '../../../storage/ports/log-read.js';
import type { ActorContext, TurnEnd } from '../../runtime/actor.js';
import type { TopicsDependencies } from '../dependencies.js';
import type { Appended, EventMessage } from '../protocol.js';
import { ActorLogReader } from './actor-log-reader.js';
import {
  digestAt,
  type EventBatch,
  eventsOf,
  type NotedEvent,
  perRecord,
  toBatches,
} from './batch.js';
import { DedupWindow, type FindDuplicate } from './dedup/window.js';
import { withMailDigests } from './mail-digests.js';
import type { BaseLog } from './partition-log.js';
import { OpenRecord } from './record.js';

/**
 * The log that an actor owns. Appends get their offsets at once, become readable when the turn
 * seals them, and reach storage in the turn's commit.
 */
export class ActorLog implements BaseLog {
  readonly isDense = true;
  readonly isShared = false;
  readonly reader: ActorLogReader;
  readonly dedup: DedupWindow;
  readonly #context: ActorContext;
  #extent: LogExtent;
  #unsealed: EventBatch[] = [];
  #unsealedEvents = 0;

  private constructor(context: ActorContext, deps: TopicsDependencies, extent: LogExtent) {
    this.#context = context;
    this.#extent = extent;
    this.reader = new ActorLogReader(context, deps.cache, () => this.#extent);
    this.dedup = new DedupWindow(context, this, deps);
  }

  static async claim(context: ActorContext, deps: TopicsDependencies): Promise<ActorLog> {
    const log = new ActorLog(context, deps, await context.storage.log.claim(context.fence));
    await log.dedup.adopt();
    return log;
  }

  get extent(): LogExtent {
    return this.#extent;
  }

  async append(batches: readonly EventBatch[], keepRepeats = false): Promise<Appended> {
    const [only] = batches.length === 1 ? batches : [];
    const digests = only?.table.digests ?? batches.flatMap(({ table }) => table.digests);
    const find = await this.dedup.prepare(digests, this.#unsealedEvents === 0);
    return this.#add(batches, keepRepeats ? undefined : find);
  }

  async appendMail(
    messages: readonly EventMessage[],
    keep: (event: NotedEvent) => boolean = () => true,
  ): Promise<readonly number[]> {
    const known = messages.map((message) => ({ ...message, body: withMailDigests(message) }));
    const digests: number[] = [];
    for (const { body } of known) for (const { digest } of body) digests.push(...digest);
    const find = await this.dedup.prepare(digests, this.#unsealedEvents === 0);
    const accepted = this.#context.acceptMessages(known).flatMap(({ body }) => body);
    return this.#add(toBatches(accepted.filter(keep)), find).offsets;
  }

  /** If there were any appends, it returns the commit that stores them. */
  seal(): TurnEnd['commit'] {
    const { clock, storage, fence } = this.#context;
    this.dedup.endTurn();
    if (this.#unsealed.length === 0) return undefined;
    const before = this.#extent;
    const timeMs = Math.max(clock.wallMs(), before.newestMs);
    let { endOffset } = before;
    const records = perRecord(this.#unsealed, ({ bytes }) => bytes).map((batches) => {
      const record = OpenRecord.of(endOffset, timeMs, batches);
      this.reader.hold(record);
      endOffset = record.stored.endOffset;
      return record.stored;
    });
    this.#unsealed = [];
    this.#unsealedEvents = 0;
    this.#extent = {
      ...before,
      endOffset,
      bytes: before.bytes + sum(records, ({ bytes }) => bytes.length),
      oldestMs: Math.min(before.oldestMs, timeMs),
      newestMs: timeMs,
    };
    return async (change) => {
      await storage.log.append(fence, records, change);
      for (const record of records) this.reader.cache(record);
      this.#context.announce(endOffset);
    };
  }

  async refresh(): Promise<void> {}

  async seeEarlierWrites(): Promise<void> {}

  follow(): void {}

  async locate(position: Position): Promise<number> {
    const { firstOffset, endOffset, oldestMs, newestMs } = this.#extent;
    if (position === 'earliest' || (position !== 'latest' && position <= oldestMs))
      return firstOffset;
    if (position === 'latest' || position > newestMs) return endOffset;
    return this.#seek({ timeMs: position });
  }

  locateLastBytes(lastBytes: number): Promise<number> {
    return this.#seek({ lastBytes });
  }

  async trim(beforeOffset: number): Promise<void> {
    await this.dedup.beforeTrim(beforeOffset);
    this.#extent = await this.#context.storage.log.trim(this.#context.fence, beforeOffset);
    this.reader.forgetBefore(this.#extent.firstOffset);
  }

  async destroy(): Promise<void> {
    await this.dedup.destroy();
    await this.#context.storage.log.destroy(this.#context.fence);
  }

  dispose(): void {
    this.reader.dispose();
    this.dedup.dispose();
  }

  async #seek(query: LogQuery): Promise<number> {
    const { storage, fence } = this.#context;
    const { firstOffset, endOffset, newestMs } = this.#extent;
    const offset = await storage.log.seek(fence.actor, query);
    // If a read that found nothing were believed, retention would take the whole log.
    const isInside = 'timeMs' in query && query.timeMs <= newestMs && firstOffset < endOffset;
    if (offset < firstOffset || (isInside && offset >= endOffset))
      throw incompleteRead(fence.actor, Math.max(firstOffset, endOffset - 1));
    return offset;
  }

  /** An event with a note is the mesh's own copy of another, and never counts as a retry. */
  #add(batches: readonly EventBatch[], find: FindDuplicate | undefined): Appended {
    const offsets: number[] = [];
    const duplicates: number[] = [];
    for (const batch of batches) {
      this.#context.charge(batch.bytes);
      let repeats: Set<number> | undefined;
      batch.table.notes.forEach((note, index) => {
        const digest = digestAt(batch.table, index);
        let offset = note ? undefined : find?.(digest);
        if (offset === undefined) {
          offset = this.#extent.endOffset + this.#unsealedEvents++;
          if (!note) this.dedup.add(digest, offset, batch.table.lengths[index] ?? 0);
        } else {
          (repeats ??= new Set()).add(index);
          duplicates.push(offsets.length);
        }
        offsets.push(offset);
      });
      if (!repeats) this.#unsealed.push(batch);
      else this.#unsealed.push(...toBatches(eventsOf(batch).filter((_, at) => !repeats?.has(at))));
    }
    return { offsets, duplicates };
  }
}
