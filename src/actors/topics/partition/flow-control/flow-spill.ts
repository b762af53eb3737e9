import { groupBy, sum } from '../../../../lib/collections.js';
import type { Flow } from '../cursor/fair-queue.js';
import type { Flows } from '../cursor/flows.js';
import { groupLabelOf, isGroupLabel, valuesOf } from '../cursor/policy.js';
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
/** However much a flow or a group has in memory, it gets some back from storage this often. */
const OVERDUE_MS = 100;
const GROUP_OVERDUE_MS = 1000;

/**
 * Lets a cursor read past a flow that has a long backlog, in bounded memory. Each flow keeps an equal
 * share of its earliest queues in memory, and the rest wait in the spill. If a limit's `by` splits one
 * value of `fairBy` into many small flows, the same is done for that group of flows as a whole.
 */
export class FlowSpill {
  readonly #state: CursorState;
  readonly #flows: Flows;
  /** The labels of the groups that have pages. */
  readonly #groups = new Set<string>();
  #retryAtMs = 0;
  #isPutOff = false;
  #overdueAtMs = 0;
  /** The groups' next pages are overdue after this time, if new events could have overtaken them. */
  #groupsOverdue = { atMs: 0, position: 0 };
  #pagesLeft = 0;

  constructor(state: CursorState, flows: Flows) {
    this.#state = state;
    this.#flows = flows;
    for (const label of state.spill.pages.byFlow.keys())
      (isGroupLabel(label) ? this.#groups : flows.shrunk).add(label);
  }

  /** By the cursor's clock. */
  get nextTurnAtMs(): number {
    const hasFlows = this.#flows.shrunk.size > 0 && this.#state.spill.pages.byFlow.size > 0;
    const hasRefills = hasFlows || [...this.#groups].some((label) => this.#isGroupLow(label));
    return hasRefills && this.#hasRoom ? 0 : this.#isPutOff ? this.#retryAtMs : Infinity;
  }

  /** Takes back queues that will soon have their turn. Resolves to whether it did. */
  async refill(env: CursorEnvironment): Promise<boolean> {
    const { spill } = this.#state;
    if (spill.pages.byFlow.size === 0) this.#flows.shrunk.clear();
    else if (!spill.isIndexed) await spill.indexSome();
    if (!spill.isIndexed || !this.#hasRoom) return false;
    this.#pagesLeft = PAGES_PER_TURN;
    await this.#refillFlows(env);
    if (this.#groups.size > 0) await this.#refillGroups(env);
    return this.#pagesLeft < PAGES_PER_TURN;
  }

  /** Resolves to whether it has made room. */
  async evict(env: CursorEnvironment): Promise<boolean> {
    const { cursor, spill } = this.#state;
    const flows = this.#flows;
    const before = flows.size;
    const isOverShare = () => flows.size > KEPT * cursor.read.capacity;
    this.#isPutOff = this.#isFull && env.nowMs < this.#retryAtMs;
    if (!this.#isFull || this.#isPutOff) return false;

    const all = flows.all();
    await spill.write(
      surplusOf(
        groupBy(all, ({ label }) => label),
        this.#flowShare,
      ),
      env,
    );
    const small = all.filter(({ label }) => !spill.pages.byFlow.has(label));
    if (isOverShare()) for (const flow of small) this.#postpone(flow);
    if (isOverShare() && flows.policy.fairBy) {
      const inTurn = small.filter(({ entry }) => entry);
      const groups = surplusOf(
        groupBy(inTurn, ({ label }) => groupLabelOf(label)),
        this.#groupShare,
      );
      await spill.write(groups, env);
      for (const { flow } of groups) this.#groups.add(flow);
    }
    if (flows.size >= EVICT_AT * cursor.read.capacity) this.#retryAtMs = env.nowMs + RETRY_MS;
    return flows.size < before;
  }

  get #isFull(): boolean {
    const { policy, size } = this.#flows;
    return policy.scheme !== '' && size >= EVICT_AT * this.#state.cursor.read.capacity;
  }

  get #hasRoom(): boolean {
    const { events, read } = this.#state.cursor;
    return events.schedule.exhausted.size <= EXHAUSTED_MAX * read.capacity;
  }

  /** How many queues each keeps in memory. */
  get #flowShare(): number {
    return this.#shareOf(Math.max(this.#flows.count, this.#state.spill.pages.byFlow.size));
  }

  get #groupShare(): number {
    return this.#shareOf(Math.max(this.#flows.groupCount, this.#groups.size));
  }

  #shareOf(count: number): number {
    return Math.ceil((KEPT * this.#state.cursor.read.capacity) / Math.max(1, count));
  }

  /** For those that have few queues in memory, or only later ones. */
  async #refillFlows(env: CursorEnvironment): Promise<void> {
    const { byFlow } = this.#state.spill.pages;
    const flows = this.#flows;
    const share = this.#flowShare;
    const isOverdue = env.nowMs >= this.#overdueAtMs;
    if (isOverdue) this.#overdueAtMs = env.nowMs + OVERDUE_MS;
    for (const label of [...flows.shrunk]) {
      if (this.#pagesLeft === 0) break;
      flows.shrunk.delete(label);
      const spilledFrom = byFlow.get(label)?.firstPriority;
      const hasEnough = ({ queues: { first, firstPriority, size } }: Flow) =>
        // Keys that are under way finish first, or each would go to storage and back for every event.
        size >= share / 4 &&
        (firstPriority <= (spilledFrom ?? 0) || (first?.yieldedAt && !isOverdue));
      if (spilledFrom === undefined || flows.all(label).some(hasEnough)) continue;
      await this.#take(label, share, env);
      // What came back may be too little, or be waiting for something else.
      flows.shrunk.add(label);
    }
  }

  async #refillGroups(env: CursorEnvironment): Promise<void> {
    const { cursor, spill } = this.#state;
    const { position } = cursor.read;
    const isOverdue =
      env.nowMs >= this.#groupsOverdue.atMs && position > this.#groupsOverdue.position;
    if (isOverdue) this.#groupsOverdue = { atMs: env.nowMs + GROUP_OVERDUE_MS, position };
    for (const label of this.#groups) {
      if (!spill.pages.byFlow.has(label)) this.#groups.delete(label);
      else if (this.#pagesLeft > 0 && (this.#isGroupLow(label) || (isOverdue && !this.#isFull)))
        await this.#take(label, this.#groupShare, env);
    }
  }

  /** Its suspended flows do not count, so it could fill the memory with those. */
  #isGroupLow(label: string): boolean {
    const { size } = this.#flows;
    const isLow = this.#flows.sizeOf(valuesOf(label).fairBy) < this.#groupShare / 4;
    return isLow && size < this.#state.cursor.read.capacity;
  }

  #take(label: string, share: number, env: CursorEnvironment): Promise<void> {
    this.#pagesLeft -= 1;
    return this.#state.spill.takeOfFlow(label, Math.max(PAGE_QUEUES_MIN, share), env);
  }

  /** Many small flows that wait for their rate limit can wait as retries do, which share pages. */
  #postpone(flow: Flow): void {
    const retryAtMs = this.#flows.waits.rateEndMsOf(flow);
    if (retryAtMs === undefined) return;
    const wait = { phase: 'waiting', retryAtMs, reason: this.#flows.policy.postponedFor } as const;
    for (const { next } of freeQueuesOf([flow]))
      if (next?.deliveryCount === 0) this.#state.cursor.events.setWait(next, wait);
  }
}

/** For each label, the queues beyond its share, if they are worth a page. */
function surplusOf(byLabel: ReadonlyMap<string, readonly Flow[]>, share: number) {
  return [...byLabel]
    .filter(([, flows]) => sum(flows, ({ queues }) => queues.size) >= share + PAGE_QUEUES_MIN)
    .map(([flow, flows]) => ({ flow, queues: freeQueuesOf(flows).slice(share) }));
}

/** Those that nobody holds, in the order of the log. */
function freeQueuesOf(flows: readonly Flow[]) {
  const queues = flows.flatMap((flow) => flow.queues.entries().map(({ value }) => value));
  return queues
    .filter(({ leases }) => leases === 0)
    .sort((a, b) => (a.next?.offset ?? 0) - (b.next?.offset ?? 0));
}
