import type { Flow } from '../cursor/fair-queue.js';
import type { Flows } from '../cursor/flows.js';
import type { CursorEnvironment } from '../cursor/types.js';
import type { CursorState } from '../cursor-state.js';

/** As shares of the cursor's capacity: when the flows' queues go to storage, and how many stay. */
const EVICT_AT = 3 / 4;
const KEPT = 1 / 2;
/** While so many keys wait for their next event to be found in the log, no more come back. */
const EXHAUSTED_MAX = 1 / 8;
/** A page's summary takes about as much memory as a queue, so fewer are not worth one. */
const PAGE_QUEUES_MIN = 4;
/** An eviction walks the flows, so one that frees too little is not tried again at once. */
const RETRY_MS = 50;
const PAGES_PER_TURN = 32;
/** However busy a flow's keys in memory are, it gets some back from storage this often. */
const OVERDUE_MS = 100;

/**
 * Lets a cursor read past a flow that has a long backlog, in bounded memory. Each flow keeps an equal
 * share of its earliest queues in memory, and the rest wait in the spill.
 */
export class FlowSpill {
  readonly #state: CursorState;
  readonly #flows: Flows;
  #retryAtMs = 0;
  #isPutOff = false;
  #overdueAtMs = 0;

  constructor(state: CursorState, flows: Flows) {
    this.#state = state;
    this.#flows = flows;
    for (const label of state.spill.pages.byFlow.keys()) flows.shrunk.add(label);
  }

  /** By the cursor's clock. */
  get nextTurnAtMs(): number {
    const hasRefills = this.#flows.shrunk.size > 0 && this.#state.spill.pages.byFlow.size > 0;
    return hasRefills && this.#hasRoom ? 0 : this.#isPutOff ? this.#retryAtMs : Infinity;
  }

  /** Takes back queues of the flows that have few in memory, or only later ones. Resolves to whether it did. */
  async refill(env: CursorEnvironment): Promise<boolean> {
    const { spill } = this.#state;
    const flows = this.#flows;
    const { byFlow } = spill.pages;
    if (byFlow.size === 0) flows.shrunk.clear();
    else if (!spill.isIndexed) await spill.indexSome();
    if (!spill.isIndexed || !this.#hasRoom) return false;
    const share = this.#share;
    const isOverdue = env.nowMs >= this.#overdueAtMs;
    if (isOverdue) this.#overdueAtMs = env.nowMs + OVERDUE_MS;
    let pages = 0;
    for (const label of [...flows.shrunk]) {
      if (pages === PAGES_PER_TURN) break;
      flows.shrunk.delete(label);
      const spilledFrom = byFlow.get(label)?.firstPriority;
      const hasEnough = ({ queues: { first, firstPriority, size } }: Flow) =>
        // Keys that are under way finish first, or each would go to storage and back for every event.
        size >= share / 4 &&
        (firstPriority <= (spilledFrom ?? 0) || (first?.yieldedAt && !isOverdue));
      if (spilledFrom === undefined || flows.all(label).some(hasEnough)) continue;
      await spill.takeOfFlow(label, Math.max(PAGE_QUEUES_MIN, share), env);
      // What came back may be too little, or be waiting for something else.
      flows.shrunk.add(label);
      pages += 1;
    }
    return pages > 0;
  }

  /** Resolves to whether it has made room. */
  async evict(env: CursorEnvironment): Promise<boolean> {
    const { cursor, spill } = this.#state;
    const flows = this.#flows;
    const before = flows.size;
    const isFull = () =>
      flows.policy.scheme !== '' && flows.size >= EVICT_AT * cursor.read.capacity;
    this.#isPutOff = isFull() && env.nowMs < this.#retryAtMs;
    if (!isFull() || this.#isPutOff) return false;

    const all = flows.all();
    const share = this.#share;
    const large = all.filter(({ queues }) => queues.size >= share + PAGE_QUEUES_MIN);
    const surplus = large.map((flow) => ({
      flow: flow.label,
      queues: freeQueuesOf(flow).slice(share),
    }));
    await spill.write(surplus, env);
    if (flows.size > KEPT * cursor.read.capacity) for (const flow of all) this.#postpone(flow);
    if (isFull()) this.#retryAtMs = env.nowMs + RETRY_MS;
    return flows.size < before;
  }

  get #hasRoom(): boolean {
    const { events, read } = this.#state.cursor;
    return events.schedule.exhausted.size <= EXHAUSTED_MAX * read.capacity;
  }

  /** Many small flows that wait for their rate limit can wait as retries do, which share pages. */
  #postpone(flow: Flow): void {
    const { cursor, spill } = this.#state;
    const retryAtMs = this.#flows.waits.rateEndMsOf(flow);
    if (retryAtMs === undefined || spill.pages.byFlow.has(flow.label)) return;
    const wait = { phase: 'waiting', retryAtMs, reason: this.#flows.policy.postponedFor } as const;
    for (const { next } of freeQueuesOf(flow))
      if (next?.deliveryCount === 0) cursor.events.setWait(next, wait);
  }

  /** How many queues each flow keeps in memory. */
  get #share(): number {
    const { cursor, spill } = this.#state;
    const flows = Math.max(1, this.#flows.count, spill.pages.byFlow.size);
    return Math.ceil((KEPT * cursor.read.capacity) / flows);
  }
}

/** Those that nobody holds, in the order of the log. */
function freeQueuesOf({ queues }: Flow) {
  const free = queues.entries().flatMap(({ value }) => (value.leases === 0 ? value : []));
  return free.sort((a, b) => (a.next?.offset ?? 0) - (b.next?.offset ?? 0));
}
