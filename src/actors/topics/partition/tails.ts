import { compileFilters, type Predicate } from '../../../model/filter/index.js';
import type { Framing } from '../../../model/framing.js';
import type { Limits } from '../../../model/limits.js';
import type { ActorContext, Parked } from '../../runtime/actor.js';
import type { PartitionLog } from '../log/partition-log.js';
import type { TailPage, TailRead } from '../protocol.js';

const PAGE_EVENTS = 256;

interface ParkedRead {
  readonly offset: number;
  readonly matches: Predicate | undefined;
  readonly deadlineMs: number;
  readonly parked: Parked<TailPage>;
}

/** Readers that keep their own position. Nothing is stored for them. */
export class Tails {
  readonly #context: ActorContext;
  readonly #log: PartitionLog;
  readonly #limits: Limits;
  readonly #reads = new Set<ParkedRead>();

  constructor(context: ActorContext, log: PartitionLog, limits: Limits) {
    this.#context = context;
    this.#log = log;
    this.#limits = limits;
  }

  get isAwaited(): boolean {
    return this.#reads.size > 0;
  }

  read({ offset, filters, waitMs }: TailRead): Parked<TailPage> {
    const matches = filters.length > 0 ? compileFilters(filters, this.#limits) : undefined;
    const parked = this.#context.park<TailPage>();
    this.#reads.add({ offset, matches, deadlineMs: this.#context.clock.now() + waitMs, parked });
    return parked;
  }

  /** Answers the reads that have something to read or have waited enough. Returns the next time. */
  async serve(nowMs: number, framing: Framing | undefined): Promise<number> {
    let nextTurnAtMs = Infinity;
    for (const read of this.#reads) {
      if (this.#isAtEnd(read.offset) && read.deadlineMs > nowMs) {
        nextTurnAtMs = Math.min(nextTurnAtMs, read.deadlineMs);
      } else {
        read.parked.answer({ ...(await this.#page(read)), framing });
        this.#reads.delete(read);
      }
    }
    return nextTurnAtMs;
  }

  cancelReads(): void {
    for (const { offset, parked } of this.#reads) {
      parked.answer({ events: [], nextOffset: offset });
    }
    this.#reads.clear();
  }

  /** A reader may have heard of more of a shared log than this actor has. */
  #isAtEnd(offset: number): boolean {
    const { isShared, extent } = this.#log;
    return isShared ? offset >= extent.endOffset : offset === extent.endOffset;
  }

  async #page({ offset, matches }: ParkedRead): Promise<TailPage> {
    const wallMs = this.#context.clock.wallMs();
    const { firstOffset, endOffset } = this.#log.extent;
    if (offset >= endOffset)
      return { events: [], nextOffset: this.#isAtEnd(offset) ? offset : endOffset };
    if (offset < firstOffset) {
      return {
        events: [],
        nextOffset: firstOffset,
        gap: { reason: 'retention', missed: firstOffset - offset },
      };
    }
    const { events, nextOffset } = await this.#log.reader.scan(offset, PAGE_EVENTS);
    const wanted = events.filter(
      (event) =>
        event.note?.kind !== 'replay' &&
        event.expiresAtMs >= wallMs &&
        (matches?.(event.attributes) ?? true),
    );
    const missed = this.#log.isDense ? nextOffset - offset - events.length : 0;
    return {
      events: wanted.map((event) => ({ offset: event.offset, json: event.json })),
      nextOffset,
      gap: missed > 0 ? { reason: 'unreadable', missed } : undefined,
    };
  }
}
