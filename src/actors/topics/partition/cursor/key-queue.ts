import { Heap, type HeapEntry } from '../../../../lib/heap.js';
import { kindOf } from './attempts.js';
import type {
  CursorPolicy,
  EventFacts,
  Phase,
  PullGrant,
  SteppedOver,
  UnsettledEvent,
} from './types.js';

/** What names the queue of an event: its key, or its offset if it needs no order. */
export type QueueId = string | number;

export function queueIdOf({ key, offset }: EventFacts, { ordering }: CursorPolicy): QueueId {
  return key === null || ordering === 'none' ? offset : key;
}

/** The lease that the events of one batch share, until they are settled or extended one by one. */
export class Lease {
  readonly grant: PullGrant;
  untilMs: number;
  /** Those that have left it are removed only now and then. */
  events: QueuedEvent[] = [];
  size = 0;
  entry: HeapEntry<Lease> | undefined;

  constructor(grant: PullGrant, untilMs: number) {
    this.grant = grant;
    this.untilMs = untilMs;
  }

  openEvents(): QueuedEvent[] {
    return this.events.filter(({ lease }) => lease === this);
  }
}

/** The keys that one connection or poll response has events of. */
export class KeyHolder {
  readonly id: string;
  /** Those that have more events for it. */
  readonly ready = new Heap<KeyQueue>();
  /** Not counting those that are draining. */
  keys = 0;

  constructor(id: string) {
    this.id = id;
  }
}

/** An unsettled event in memory. */
export class QueuedEvent implements UnsettledEvent {
  readonly offset: number;
  readonly key: string | null;
  readonly bytes: number;
  readonly expiresAtMs: number;
  readonly queue: KeyQueue;
  phase: Phase = 'waiting';
  /** While it is waiting. */
  retryAtMs = 0;
  failures = 0;
  deliveryCount = 0;
  lease: Lease | null = null;
  reason: string | null = null;
  flow: string | undefined;
  earlier: QueuedEvent | undefined;
  later: QueuedEvent | undefined;
  /** Storage has it, though perhaps not as it is. */
  isStored = false;
  isChanged = false;

  constructor({ offset, key, bytes, expiresAtMs }: EventFacts, queue: KeyQueue) {
    this.offset = offset;
    this.key = key;
    this.bytes = bytes;
    this.expiresAtMs = expiresAtMs;
    this.queue = queue;
  }

  get dueMs(): number {
    return this.lease?.untilMs ?? this.retryAtMs;
  }

  get grant(): PullGrant | null {
    return this.lease?.grant ?? null;
  }

  copy(): UnsettledEvent {
    const {
      offset,
      key,
      bytes,
      expiresAtMs,
      phase,
      dueMs,
      failures,
      deliveryCount,
      grant,
      reason,
      flow,
    } = this;
    return {
      offset,
      key,
      bytes,
      expiresAtMs,
      phase,
      dueMs,
      failures,
      deliveryCount,
      grant,
      reason,
      flow,
    };
  }
}

/**
 * The unsettled events of one key, in the order of their offsets. An event that needs no order has
 * a queue to itself. This is where key order is kept.
 */
export class KeyQueue {
  readonly key: string | null;
  first: QueuedEvent | undefined;
  last: QueuedEvent | undefined;
  /** The first event that is not leased. No later one may be delivered before it. */
  next: QueuedEvent | undefined;
  size = 0;
  leases = 0;
  /** While it has leases, only this holder may get more of its events. */
  holderId: string | null = null;
  /** It comes after all the events that are in memory. */
  steppedOver: SteppedOver | undefined;

  // For the schedule.
  holder: KeyHolder | undefined;
  readyEntry: HeapEntry<KeyQueue> | undefined;
  retryEntry: HeapEntry<KeyQueue> | undefined;
  expiryEntry: HeapEntry<KeyQueue> | undefined;
  refillEntry: HeapEntry<KeyQueue> | undefined;
  /** It has had a turn, and its next comes after the events before this offset. */
  yieldedAt = 0;
  isFresh = false;
  isDraining = false;

  constructor(key: string | null) {
    this.key = key;
  }

  /** Whether `next` may go out now, as far as the events before it are concerned. */
  isOpen(policy: CursorPolicy): boolean {
    const { first, next } = this;
    if (!first || !next) return false;
    if (next === first) return this.leases === 0;
    // An event that has failed, or has only one try left, goes out with no other of its key.
    const isAlone = first.failures > 0 || next.failures > 0 || kindOf(next, policy) !== 'ordinary';
    return policy.ordering === 'key' && !isAlone;
  }

  /** Its offset must be the highest. */
  push(event: QueuedEvent): void {
    event.earlier = this.last;
    if (this.last) this.last.later = event;
    else this.first = event;
    this.last = event;
    this.next ??= event;
    this.size += 1;
  }

  /** It must not be leased. */
  remove(event: QueuedEvent): void {
    const { earlier, later } = event;
    if (event === this.next) this.#passNext();
    if (earlier) earlier.later = later;
    else this.first = later;
    if (later) later.earlier = earlier;
    else this.last = earlier;
    event.earlier = event.later = undefined;
    this.size -= 1;
  }

  onLeased(event: QueuedEvent, holderId: string): void {
    this.leases += 1;
    this.holderId = holderId;
    if (event === this.next) this.#passNext();
  }

  /** `isSettled` spares the search for `next`, which would start at the event. */
  onLeaseEnded(event: QueuedEvent, isSettled: boolean): void {
    if (--this.leases === 0) this.holderId = null;
    if (!isSettled && (!this.next || event.offset < this.next.offset)) this.next = event;
  }

  #passNext(): void {
    do this.next = this.next?.later;
    while (this.next?.lease);
  }
}
