import { entryOf } from '../../../../lib/collections.js';
import { KeyQueue, Lease, QueuedEvent, queueIdOf } from './key-queue.js';
import { Leases } from './leases.js';
import { labelOf, retryAtMsOf } from './policy.js';
import { Schedule } from './schedule.js';
import type {
  CursorPolicy,
  EventFacts,
  PullGrant,
  SteppedOver,
  Unsettled,
  UnsettledEvent,
  Wait,
} from './types.js';

/**
 * The unsettled events that a cursor has in memory. It decides nothing: it keeps their queues,
 * leases and schedule in step, and notes what storage has yet to be told.
 */
export class UnsettledEvents {
  readonly leases = new Leases();
  readonly schedule: Schedule;
  readonly blocked = new Set<QueuedEvent>();
  readonly pendingDeadLetters = new Set<QueuedEvent>();
  /** By key. */
  readonly steppedOver = new Map<string, SteppedOver>();
  steppedOverCount = 0;
  readonly #policy: CursorPolicy;
  readonly #events = new Map<number, QueuedEvent>();
  readonly #queues = new Map<string, KeyQueue>();
  #changed: QueuedEvent[] = [];
  #removed: number[] = [];
  readonly #changedKeys = new Map<string, SteppedOver>();

  constructor(policy: CursorPolicy) {
    this.#policy = policy;
    this.schedule = new Schedule(policy);
  }

  get size(): number {
    return this.#events.size;
  }

  /** In no order. */
  values(): Iterable<QueuedEvent> {
    return this.#events.values();
  }

  get(offset: number): QueuedEvent | undefined {
    return this.#events.get(offset);
  }

  queueOf(key: string | null): KeyQueue | undefined {
    return key === null ? undefined : this.#queues.get(key);
  }

  /** It must be the latest of its queue. */
  add(facts: EventFacts): QueuedEvent {
    const { flows } = this.#policy;
    return this.#add(facts, flows && labelOf(flows, facts));
  }

  setFlow(event: QueuedEvent, flow: string): void {
    event.flow = flow;
    this.#onChange(event);
  }

  /** Takes in what was stored. */
  restore(stored: Unsettled): void {
    // Only a change of `ordering` leaves a key's events both in memory and in storage.
    const queues =
      this.#policy.ordering === 'none' ? [] : stored.events.map(({ key }) => this.queueOf(key));
    const parts = [
      stored,
      ...[...new Set(queues)].flatMap((queue) => (queue ? this.detach(queue) : [])),
    ];
    const events = parts.flatMap((part) => part.events);
    const steppedOver = parts.flatMap((part) => part.steppedOver);
    const leases = new Map<PullGrant, Map<number, Lease>>();
    for (const each of events.sort((a, b) => a.offset - b.offset)) {
      const { grant, dueMs, phase, reason } = each;
      const event = this.#add(each, this.#policy.flows && each.flow);
      event.failures = each.failures;
      event.deliveryCount = each.deliveryCount;
      event.reason = reason;
      if (grant) {
        const byEnd = entryOf(leases, grant, () => new Map<number, Lease>());
        this.setLease(
          event,
          entryOf(byEnd, dueMs, () => new Lease(grant, dueMs)),
        );
      } else if (phase !== 'leased') {
        this.setWait(event, { phase, retryAtMs: retryAtMsOf(each, this.#policy), reason });
      }
    }
    for (const range of steppedOver) this.setSteppedOver(range.key, range);
  }

  setLease(event: QueuedEvent, lease: Lease): void {
    const before = event.lease;
    if (before) this.leases.remove(event, before);
    this.leases.add(event, lease);
    if (!before) event.queue.onLeased(event, lease.grant.holder.id);
    event.phase = 'leased';
    this.#onChange(event);
  }

  setWait(event: QueuedEvent, { phase, retryAtMs = 0, reason = null }: Wait): void {
    this.#leavePhase(event, false);
    event.phase = phase;
    event.retryAtMs = retryAtMs;
    event.reason = reason;
    if (phase === 'blocked') this.blocked.add(event);
    if (phase === 'pendingDeadLetter') this.pendingDeadLetters.add(event);
    this.#onChange(event);
  }

  remove(event: QueuedEvent): void {
    this.#leavePhase(event, true);
    this.#events.delete(event.offset);
    event.queue.remove(event);
    event.isChanged = false;
    if (event.isStored) this.#removed.push(event.offset);
    // Retention now goes by the range, so storage must have its exact start.
    const { size, steppedOver } = event.queue;
    if (size === 0 && steppedOver) this.#changedKeys.set(steppedOver.key, steppedOver);
    this.#update(event.queue);
  }

  /** Changes what has been stepped over of a key. It is gone once `first` reaches `end`. */
  setSteppedOver(key: string, change: Partial<SteppedOver>): void {
    const queue = this.#queueFor(key);
    const range = (queue.steppedOver ??= { key, first: 0, end: 0, count: 0, isCut: false });
    this.steppedOverCount -= range.count;
    Object.assign(range, change);
    if (range.first < range.end) {
      this.steppedOver.set(key, range);
      this.steppedOverCount += range.count;
    } else {
      this.steppedOver.delete(key);
      queue.steppedOver = undefined;
    }
    this.#changedKeys.set(key, range);
    this.#update(queue);
  }

  /** Takes a queue out of memory, and returns what it held. */
  detach(queue: KeyQueue): Unsettled {
    const events: UnsettledEvent[] = [];
    const steppedOver = queue.steppedOver ? [{ ...queue.steppedOver }] : [];
    for (const { key } of steppedOver) this.setSteppedOver(key, { end: 0 });
    while (queue.first) {
      events.push(queue.first.copy());
      this.remove(queue.first);
    }
    return { events, steppedOver };
  }

  /** What has changed since the last call. The caller must encode it before the next change. */
  takeChange(): Unsettled & { removed: number[] } {
    const events = this.#changed.filter(({ isChanged }) => isChanged);
    for (const event of events) {
      event.isChanged = false;
      event.isStored = true;
    }
    const change = { events, steppedOver: [...this.#changedKeys.values()], removed: this.#removed };
    this.#changed = [];
    this.#removed = [];
    this.#changedKeys.clear();
    return change;
  }

  #add(facts: EventFacts, flow: string | undefined): QueuedEvent {
    const id = queueIdOf(facts, this.#policy);
    const queue = typeof id === 'string' ? this.#queueFor(id) : new KeyQueue(null);
    const event = new QueuedEvent(facts, queue);
    event.flow = flow;
    this.#events.set(event.offset, event);
    queue.push(event);
    this.#onChange(event);
    return event;
  }

  #queueFor(key: string): KeyQueue {
    let queue = this.#queues.get(key);
    if (!queue) this.#queues.set(key, (queue = new KeyQueue(key)));
    return queue;
  }

  #leavePhase(event: QueuedEvent, isSettled: boolean): void {
    if (event.lease) {
      this.leases.remove(event, event.lease);
      event.queue.onLeaseEnded(event, isSettled);
    } else if (event.phase !== 'waiting') {
      this.blocked.delete(event);
      this.pendingDeadLetters.delete(event);
    }
  }

  #onChange(event: QueuedEvent): void {
    if (!event.isChanged) this.#changed.push(event);
    event.isChanged = true;
    this.#update(event.queue);
  }

  #update(queue: KeyQueue): void {
    this.schedule.update(queue);
    if (queue.key !== null && queue.size === 0 && !queue.steppedOver)
      this.#queues.delete(queue.key);
  }
}
