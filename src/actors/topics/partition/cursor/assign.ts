import type { Heap } from '../../../../lib/heap.js';
import type { Cursor } from './cursor.js';
import { type KeyQueue, Lease, type QueuedEvent } from './key-queue.js';
import type { Schedule } from './schedule.js';
import type { AttemptKind, PullGrant } from './types.js';

/** The event that takes a batch past this is its last. */
const BATCH_BYTES_MAX = 1024 * 1024;

/** What one pull can take. */
export interface Demand {
  readonly grant: PullGrant;
  readonly events: number;
  readonly bytes: number;
  /** A key that has events out gets more only until the batch has this many. */
  readonly keyRoom: number;
  /** No key may have more events out than this. */
  readonly keyMax: number;
  readonly kinds: readonly AttemptKind[];
}

/** The events that have been leased for one demand. */
export class Batch {
  readonly demand: Demand;
  /** It has no end yet. */
  readonly lease: Lease;
  readonly events: QueuedEvent[] = [];
  bytes = 0;
  /** The size of an event that did not fit. Nothing more is added then. */
  refusedBytes: number | undefined;

  constructor(demand: Demand) {
    this.demand = demand;
    this.lease = new Lease(demand.grant, Infinity);
  }

  /** Whether it takes more, with so many events at most. */
  hasRoom(events: number): boolean {
    return this.events.length < events && this.bytes < BATCH_BYTES_MAX && !this.refusedBytes;
  }
}

/**
 * Leases ready events to consumers: first an even share of the free keys each, and then the rest to
 * whoever has room. `consumers` is how many have room, which may be more than the batches.
 */
export function assign(cursor: Cursor, batches: readonly Batch[], consumers: number): void {
  if (batches.length > 1) shareKeys(cursor, batches, consumers);
  for (const batch of batches) fill(cursor, batch, Infinity);
}

function shareKeys(cursor: Cursor, batches: readonly Batch[], consumers: number): void {
  const { schedule } = cursor.events;
  const { freeKeys, heldKeys, draining, holders } = schedule;
  const own = batches.map(({ demand }) => holders.get(demand.grant.holder.id));
  const keys = own.map((holder) => holder?.keys ?? 0);
  const sharing = Math.max(consumers, holders.size + keys.filter((count) => count === 0).length);
  const share = Math.ceil((heldKeys + freeKeys) / sharing);
  // A busy key always has a leased event, so the first consumer would keep all keys for good. While
  // another is short of its share, the keys beyond that share get no more events, and so come free.
  if (keys.some((count) => count + freeKeys + draining < share)) {
    for (const holder of own)
      while (holder?.ready.first && holder.keys > share) schedule.drain(holder.ready.first);
  }
  const short = batches.filter((_, index) => (keys[index] ?? 0) < share);
  for (const batch of short) fill(cursor, batch, Math.ceil(freeKeys / short.length));
}

function fill(cursor: Cursor, batch: Batch, freeKeysMax: number): void {
  const { demand, events } = batch;
  let freeKeys = 0;
  while (batch.hasRoom(demand.events)) {
    const queue = nextQueue(cursor.events.schedule, batch, freeKeys < freeKeysMax);
    const event = queue?.next;
    if (!event) return;
    if (batch.bytes + event.bytes > demand.bytes) return void (batch.refusedBytes = event.bytes);
    if (queue.leases === 0) freeKeys += 1;
    cursor.lease(event, batch.lease);
    events.push(event);
    batch.bytes += event.bytes;
  }
}

/** The first in line of the queues that the consumer may take from. */
function nextQueue(schedule: Schedule, batch: Batch, mayTakeKey: boolean): KeyQueue | undefined {
  const { grant, kinds, keyRoom, keyMax } = batch.demand;
  let best: Heap<KeyQueue> | undefined;
  for (const kind of mayTakeKey ? kinds : []) {
    const free = schedule.free[kind];
    if (free.firstPriority < (best?.firstPriority ?? Infinity)) best = free;
  }
  const mayGoOn = batch.events.length < keyRoom && kinds[0] === 'ordinary';
  const own = mayGoOn ? schedule.holders.get(grant.holder.id)?.ready : undefined;
  const isOwnFirst = own && own.firstPriority < (best?.firstPriority ?? Infinity);
  return isOwnFirst && own.first && own.first.leases < keyMax ? own.first : best?.first;
}
