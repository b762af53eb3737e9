import { firstOf, groupWithin } from '../../../../lib/collections.js';
import type { Cursor } from '../cursor/cursor.js';
import type { KeyQueue, QueueId } from '../cursor/key-queue.js';
import type { SpillOrder, SpillPage } from '../cursor/stored.js';
import type { CursorEnvironment, Unsettled, UnsettledEvent } from '../cursor/types.js';
import { dueMsOf, firstOffsetOf, queuesIn, type SpilledQueue, summarise, wasSent } from './page.js';
import { PageIndex } from './page-index.js';
import { type Page, Pages } from './pages.js';
import { itemsIn, type SpillLog } from './spill-log.js';

/** A new event of a spilled key costs the read of a page, and memory keeps a summary of each. */
const PAGE_ITEMS = 256;
/** Pages that one call reads, all at once. */
const PAGES_AT_ONCE = 32;
/** As shares of the cursor's capacity, what may wait in memory for a time or an operator. */
const STALLED_QUEUES_MAX = 1 / 4;
const STALLED_EVENTS_MAX = 5;
/** The oldest page is taken back once the log is this many times as long as what is left in it. */
const GROWTH_MAX = 3;

/**
 * The queues of a cursor that wait in storage: for a time, for an operator or for their flow's turn.
 * They are written in pages, in the order in which they will be needed. A page never changes: a queue
 * that is needed goes back into memory, and is marked as taken in the page's summary, which is stored
 * with the cursor.
 */
export class Spill {
  readonly pages: Pages;
  readonly #cursor: Cursor;
  readonly #log: Pick<SpillLog, 'append' | 'read'>;
  readonly #unindexed = new Set<Page>();
  readonly #changed = new Set<Page>();
  readonly #index: PageIndex;

  constructor(
    cursor: Cursor,
    log: Pick<SpillLog, 'append' | 'read'>,
    pages: readonly SpillPage[],
    random: () => number,
  ) {
    this.#cursor = cursor;
    this.#log = log;
    this.pages = new Pages(cursor.policy);
    this.#index = new PageIndex(Math.floor(random() * 2 ** 32));
    for (const summary of pages.toSorted((a, b) => a.start - b.start))
      this.#unindexed.add(this.pages.add(summary));
  }

  /** What is left in the pages. */
  get totals() {
    return this.pages.totals;
  }

  get pageCount(): number {
    return this.pages.all.size;
  }

  /** Until it is, nothing can be looked up or taken. */
  get isIndexed(): boolean {
    return this.#unindexed.size === 0;
  }

  get nextDueMs(): number {
    return this.pages.byDue.firstPriority;
  }

  /** Where the oldest page starts in the spill log, or Infinity. */
  get start(): number {
    return this.pages.oldest?.summary.start ?? Infinity;
  }

  /** The lowest offset of the events. It walks the pages. */
  get firstOffset(): number {
    return this.pages.lowest(({ firstOffset }) => firstOffset);
  }

  /** The same, of those that have been delivered. */
  get firstSent(): number {
    return this.pages.lowest(firstSentOf);
  }

  /** The same, of the queues that start with an event that has not. */
  get firstUnsent(): number {
    return this.pages.lowest(firstUnsentOf);
  }

  get isChanged(): boolean {
    return this.#changed.size > 0;
  }

  get isOverCapacity(): boolean {
    const { read, events } = this.#cursor;
    const { stalled, stalledEvents } = events.schedule;
    return (
      stalled.size > STALLED_QUEUES_MAX * read.capacity ||
      stalledEvents > STALLED_EVENTS_MAX * read.capacity
    );
  }

  /** A few old queues keep much of the log from being trimmed. */
  get isFragmented(): boolean {
    const slack = Math.min(16 * PAGE_ITEMS, this.#cursor.read.capacity);
    return this.pages.end - this.start > GROWTH_MAX * this.totals.items + slack;
  }

  summaries(): SpillPage[] {
    return Array.from(this.pages.all.values(), ({ summary }) => summary);
  }

  /** The summaries that have changed since the last call. */
  takeChange(): SpillPage[] {
    const changed = Array.from(this.#changed, ({ summary }) => summary);
    this.#changed.clear();
    return changed;
  }

  /** Moves to storage the half of the cursor's stalled queues that is due last. */
  async evict(env: CursorEnvironment): Promise<void> {
    const { events } = this.#cursor;
    const dueMs = ({ retryEntry }: KeyQueue) => retryEntry?.priority ?? Number.MAX_VALUE;
    const stalled = this.#movable([...events.schedule.stalled.keys()]);
    stalled.sort((a, b) => dueMs(a) - dueMs(b));
    await this.write([{ queues: stalled.slice(stalled.length >>> 1) }], env);
  }

  /** Moves queues that have no leases to storage, each group into pages of its own. */
  async write(
    groups: readonly { flow?: string; queues: readonly KeyQueue[] }[],
    env: CursorEnvironment,
  ): Promise<void> {
    const { events, read, policy } = this.#cursor;
    const pages = groups.flatMap(({ flow, queues }) => {
      const detached = this.#movable(queues).map((queue) => events.detach(queue));
      return groupWithin(detached, PAGE_ITEMS, itemsIn).map((own) => ({
        flow,
        content: join(own),
      }));
    });
    if (pages.length === 0) return;
    // A change of filters cannot have these events read again.
    read.touch(read.position - 1);
    let end = await this.#log.append(pages.map(({ content }) => content));
    for (const { flow, content } of pages) {
      const place = { start: end, end: (end += itemsIn(content)), orders: [], flow };
      const own = queuesIn({ taken: new Uint8Array(), orders: [] }, content, policy);
      const page = this.pages.add(summarise(place, [...own.values()], policy, env));
      for (const id of own.keys()) this.#index.add(id, page.number);
      this.#changed.add(page);
    }
  }

  /** Reads some of the pages that an earlier activation wrote. */
  async indexSome(): Promise<void> {
    const pages = firstOf(this.#unindexed, PAGES_AT_ONCE);
    for (const [page, queues] of await this.#readAll(pages)) {
      for (const id of queues.keys()) this.#index.add(id, page.number);
      this.#unindexed.delete(page);
    }
  }

  /**
   * Takes these queues back into memory, if they are spilled. It may leave the later ones to another
   * call, and resolves to how many it has dealt with.
   */
  async take(ids: readonly (QueueId | null)[], env: CursorEnvironment): Promise<number> {
    const numbers = new Set<number>();
    const wanted = new Set<QueueId>();
    let count = 0;
    for (const id of ids) {
      if (numbers.size >= PAGES_AT_ONCE) break;
      count += 1;
      if (id !== null && this.#index.find(id, numbers)) wanted.add(id);
    }
    const pages = [...numbers].flatMap((number) => this.pages.all.get(number) ?? []);
    const taken: SpilledQueue[] = [];
    for (const [page, queues] of await this.#readAll(pages)) {
      const left: SpilledQueue[] = [];
      for (const [id, queue] of queues) {
        (wanted.has(id) ? taken : left).push(queue);
        if (wanted.has(id)) this.#index.delete(id, page.number);
      }
      if (left.length < queues.size) this.#summarise(page, left, env);
    }
    this.#cursor.restore(join(taken));
    return count;
  }

  /** The same for all of them, however long that takes. */
  async takeAll(ids: readonly QueueId[], env: CursorEnvironment): Promise<void> {
    while (ids.length > 0 && !this.isIndexed) await this.indexSome();
    for (let left = ids; left.length > 0;) left = left.slice(await this.take(left, env));
  }

  /** Takes back what is due of the page that is due first. */
  takeDue(env: CursorEnvironment): Promise<void> {
    const isDue = (queue: SpilledQueue) => dueMsOf(queue, this.#cursor.policy, env) <= env.nowMs;
    return this.#takeFrom(this.pages.byDue.first, isDue, env);
  }

  /** Takes back the queues of one page that start before an offset, with a sent event or else not. */
  takeBefore(offset: number, isSent: boolean, env: CursorEnvironment): Promise<void> {
    const firstOfPage = isSent ? firstSentOf : firstUnsentOf;
    const page = [...this.pages.all.values()].find(({ summary }) => firstOfPage(summary) < offset);
    const isWanted = (queue: SpilledQueue) =>
      wasSent(queue) === isSent && firstOffsetOf(queue) < offset;
    return this.#takeFrom(page, isWanted, env);
  }

  /** Takes back the first so many queues of a flow's first page. */
  takeOfFlow(label: string, count: number, env: CursorEnvironment): Promise<void> {
    return this.#takeFrom(this.pages.byFlow.get(label)?.first, () => count-- > 0, env);
  }

  takeOldest(env: CursorEnvironment): Promise<void> {
    return this.#takeFrom(this.pages.oldest, () => true, env);
  }

  order(order: SpillOrder): void {
    for (const page of this.pages.all.values()) {
      const { summary } = page;
      if (summary.orders.includes(order) || (order === 'unblock' && !summary.blocked)) continue;
      const blocked = order === 'unblock' ? 0 : summary.blocked;
      this.pages.set(page, { ...summary, blocked, dueMs: 0, orders: [...summary.orders, order] });
      this.#changed.add(page);
    }
  }

  /** Some of the blocked events, which stay where they are. */
  async blocked(max: number): Promise<UnsettledEvent[]> {
    const found: UnsettledEvent[] = [];
    for (const { summary } of this.pages.all.values()) {
      if (found.length >= max) break;
      const content = summary.blocked > 0 ? await this.#log.read(summary.start) : undefined;
      if (!content) continue;
      for (const { events } of queuesIn(summary, content, this.#cursor.policy).values())
        found.push(...events.filter(({ phase }) => phase === 'blocked'));
    }
    return found.slice(0, max);
  }

  async #takeFrom(
    page: Page | undefined,
    isWanted: (queue: SpilledQueue) => boolean,
    env: CursorEnvironment,
  ): Promise<void> {
    for (const [read, queues] of await this.#readAll(page ? [page] : [])) {
      const ids = [...queues].flatMap(([id, queue]) => (isWanted(queue) ? id : []));
      if (ids.length === 0) this.#summarise(read, [...queues.values()], env);
      await this.takeAll(ids, env);
    }
  }

  /** A page that is damaged has no queues, and its events count as unreadable. */
  async #readAll(pages: readonly Page[]): Promise<[Page, Map<QueueId, SpilledQueue>][]> {
    const contents = await Promise.all(pages.map(({ summary }) => this.#log.read(summary.start)));
    return pages.map((page, at) => {
      const { summary } = page;
      const content = contents[at];
      if (content) return [page, queuesIn(summary, content, this.#cursor.policy)];
      this.#cursor.read.countMissing('unreadable', summary.events);
      this.#summarise(page, [], { nowMs: 0, wallMs: 0 });
      return [page, new Map()];
    });
  }

  #summarise(
    page: Page,
    left: readonly SpilledQueue[],
    times: Pick<CursorEnvironment, 'nowMs' | 'wallMs'>,
  ): void {
    this.pages.set(page, summarise(page.summary, left, this.#cursor.policy, times));
    this.#changed.add(page);
  }

  /** A pending dead letter must stay where the partition finds it. */
  #movable(queues: readonly KeyQueue[]): KeyQueue[] {
    const { pendingDeadLetters } = this.#cursor.events;
    const excluded = new Set(Array.from(pendingDeadLetters, ({ queue }) => queue));
    return queues.filter((queue) => !excluded.has(queue));
  }
}

const firstSentOf = ({ firstSent, firstOffset }: SpillPage) => firstSent ?? firstOffset;
const firstUnsentOf = ({ firstUnsent = Infinity }: SpillPage) => firstUnsent;

function join(parts: readonly Unsettled[]): Unsettled {
  return {
    events: parts.flatMap(({ events }) => events),
    steppedOver: parts.flatMap(({ steppedOver }) => steppedOver),
  };
}
