import { Throttle } from '../../../lib/throttle.js';
import type { CursorLimit } from '../../../model/subscription.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { CursorMemory } from '../dependencies.js';
import type { CursorState } from './cursor-state.js';
import type { PacedFilter } from './paced-filter.js';

/** What the cursors of one worker may keep in memory, at about 300 bytes each, before they shrink. */
const WORKER_EVENTS_MAX = 1_000_000;
const SHRUNK_CAPACITY = 256;
/** Spilled events and ranges of one worker, at about 15 bytes each. Past it, large spills stop growing. */
const WORKER_SPILLED_MAX = 20_000_000;
/** The summary of a page takes as much as so many of them. */
const PAGE_COST = 32;
const LARGE_SPILL = 10_000;
/** How many times its capacity a cursor may have leased. */
const LEASES_PER_CAPACITY = 10;

const MESSAGES: Record<CursorLimit, string> = {
  leases: 'a subscription has too many open deliveries in a partition, and waits for their acks',
  deadLetters: "a subscription's dead letters cannot be stored, so it reads no further",
  waitingKeys:
    'a subscription has too many keys waiting for a retry or their turn, so it reads no further',
  slowFilter: "a subscription's filters are slow, so it gets its events late",
};

/** One cursor's share of its worker's memory, and the limits that it has reached. */
export class CursorLimits {
  readonly #context: ActorContext;
  readonly #memory: CursorMemory;
  readonly #configured: number;
  #events = 0;
  #spilled = 0;
  #reached: readonly CursorLimit[] = [];
  #logging: Throttle | undefined;

  constructor(context: ActorContext, memory: CursorMemory, capacity: number) {
    this.#context = context;
    this.#memory = memory;
    this.#configured = capacity;
  }

  get capacity(): number {
    const isShort = this.#memory.events > WORKER_EVENTS_MAX;
    return isShort ? Math.min(this.#configured, SHRUNK_CAPACITY) : this.#configured;
  }

  mayLease({ cursor }: CursorState): boolean {
    return cursor.events.leases.open < LEASES_PER_CAPACITY * this.capacity;
  }

  get maySpill(): boolean {
    return this.#memory.spilled < WORKER_SPILLED_MAX || this.#spilled < LARGE_SPILL;
  }

  /** Without a state, it gives back all that it had. */
  charge(state?: CursorState): void {
    const { size = 0, steppedOver } = state?.cursor.events ?? {};
    const events = size + (steppedOver?.size ?? 0);
    const spilled = state ? state.spill.totals.items + PAGE_COST * state.spill.pageCount : 0;
    this.#memory.events += events - this.#events;
    this.#memory.spilled += spilled - this.#spilled;
    this.#events = events;
    this.#spilled = spilled;
  }

  reachedBy(state: CursorState, filter: PacedFilter | undefined): CursorLimit[] {
    const reached: CursorLimit[] = [];
    if (!this.mayLease(state)) reached.push('leases');
    if (state.cursor.events.pendingDeadLetters.size >= this.capacity) reached.push('deadLetters');
    if (!this.maySpill) reached.push('waitingKeys');
    if (filter?.isSlow) reached.push('slowFilter');
    return reached;
  }

  /** Counts and logs the limits that it had not reached before. */
  report(reached: readonly CursorLimit[], topic: string, subscriptionId: string): void {
    const { meter, logger, clock, tenant, fence } = this.#context;
    for (const limit of reached) {
      if (this.#reached.includes(limit)) continue;
      meter.count('subscription_limits_reached', { tenant, topic, limit });
      if (!(this.#logging ??= new Throttle()).allows(clock.now())) continue;
      logger.warn({ tenant, topic, actor: fence.actor, subscriptionId, limit }, MESSAGES[limit]);
    }
    this.#reached = reached;
  }
}
