import { entryOf } from '../../../../lib/collections.js';
import { Heap, type HeapEntry, moveTo } from '../../../../lib/heap.js';
import { currentLabel } from '../cursor/policy.js';
import type { SpillPage } from '../cursor/stored.js';
import type { CursorPolicy } from '../cursor/types.js';
import { policyKeyOf } from './page.js';

export interface Page {
  readonly number: number;
  summary: SpillPage;
  /** Among those that wait for a time, or those of its flow. */
  entry?: HeapEntry<Page>;
}

/** The summaries of a spill's pages, filed by what each page waits for. */
export class Pages {
  /** What is left in them. */
  readonly totals = { items: 0, events: 0, blocked: 0 };
  /** By their numbers, the oldest first. */
  readonly all = new Map<number, Page>();
  readonly byDue = new Heap<Page>();
  /** By label, and then by their first offset. */
  readonly byFlow = new Map<string, Heap<Page>>();
  /** Where the newest ends in the spill log. */
  end = 0;
  readonly #policy: CursorPolicy;
  #lastNumber = 0;

  constructor(policy: CursorPolicy) {
    this.#policy = policy;
  }

  get oldest(): Page | undefined {
    return this.all.values().next().value;
  }

  /** It walks the pages. */
  lowest(offsetOf: (summary: SpillPage) => number): number {
    let offset = Infinity;
    for (const { summary } of this.all.values()) offset = Math.min(offset, offsetOf(summary));
    return offset;
  }

  add(summary: SpillPage): Page {
    const empty = { ...summary, items: 0, events: 0, blocked: 0 };
    const page = { number: ++this.#lastNumber, summary: empty };
    this.all.set(page.number, page);
    this.set(page, summary);
    this.end = summary.end;
    return page;
  }

  /** A page with no items left is gone. */
  set(page: Page, summary: SpillPage): void {
    for (const total of ['items', 'events', 'blocked'] as const)
      this.totals[total] += summary[total] - page.summary[total];
    page.summary = summary;
    if (summary.items === 0) this.all.delete(page.number);

    const { flows } = this.#policy;
    const label = flows?.scheme && currentLabel(flows, summary.flow);
    if (label) {
      const own = entryOf(this.byFlow, label, () => new Heap());
      page.entry = moveTo(page.entry, own, page, summary.firstOffset);
      if (own.size === 0) this.byFlow.delete(label);
    } else {
      // Under another policy any of its queues may be due.
      const dueMs = summary.policy === policyKeyOf(this.#policy) ? summary.dueMs : 0;
      page.entry = moveTo(page.entry, this.byDue, page, dueMs);
    }
  }
}
