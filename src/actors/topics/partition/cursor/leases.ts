import { entryOf } from '../../../../lib/collections.js';
import { Heap, moveTo } from '../../../../lib/heap.js';
import type { Lease, QueuedEvent } from './key-queue.js';

/** A cursor's running leases: by their end, by their puller, and counted for each account. */
export class Leases {
  /** The accounts whose number of open events has changed. The caller clears it. */
  readonly changedAccounts = new Set<string>();
  readonly #byEnd = new Heap<Lease>();
  readonly #byPuller = new Map<string, Set<Lease>>();
  readonly #openByAccount = new Map<string, number>();
  #open = 0;

  /** How many events are leased. */
  get open(): number {
    return this.#open;
  }

  get nextEndMs(): number {
    return this.#byEnd.firstPriority;
  }

  openFor(account: string): number {
    return this.#openByAccount.get(account) ?? 0;
  }

  all(): Lease[] {
    return [...this.#byPuller.values()].flatMap((leases) => [...leases]);
  }

  ofPuller(puller: string): Lease[] {
    return [...(this.#byPuller.get(puller) ?? [])];
  }

  /** The caller must end all their events' leases. */
  takeOverdue(nowMs: number): Lease[] {
    const overdue: Lease[] = [];
    for (let lease; (lease = this.#byEnd.first) && lease.untilMs <= nowMs;) {
      lease.entry?.remove();
      overdue.push(lease);
    }
    return overdue;
  }

  setEnd(lease: Lease, untilMs: number): void {
    lease.untilMs = untilMs;
    if (lease.size > 0) lease.entry = moveTo(lease.entry, this.#byEnd, lease, untilMs);
  }

  add(event: QueuedEvent, lease: Lease): void {
    const { puller, account } = lease.grant.holder;
    event.lease = lease;
    lease.events.push(event);
    if (++lease.size === 1) {
      lease.entry = this.#byEnd.add(lease, lease.untilMs);
      entryOf(this.#byPuller, puller, () => new Set()).add(lease);
    }
    this.#count(account, 1);
  }

  remove(event: QueuedEvent, lease: Lease): void {
    const { puller, account } = lease.grant.holder;
    event.lease = null;
    // One event that is never acked must not keep its whole batch in memory.
    if (--lease.size < lease.events.length / 8) lease.events = lease.openEvents();
    if (lease.size === 0) {
      lease.entry?.remove();
      const own = this.#byPuller.get(puller);
      if (own?.delete(lease) && own.size === 0) this.#byPuller.delete(puller);
    }
    this.#count(account, -1);
  }

  #count(account: string, change: 1 | -1): void {
    const open = this.openFor(account) + change;
    if (open === 0) this.#openByAccount.delete(account);
    else this.#openByAccount.set(account, open);
    this.#open += change;
    this.changedAccounts.add(account);
  }
}
