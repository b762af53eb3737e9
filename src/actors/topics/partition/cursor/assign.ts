import { groupBy } from '../../../../lib/collections.js';
import type { KeyQueue, ReadyEvent } from './ready-events.js';

/** Payloads in one answer to a pull. The event that crosses it is the last. */
const BATCH_BYTES_MAX = 1024 * 1024;

export interface Consumer {
  readonly holder: string;
  readonly wants: number;
  readonly lastAttempts: 'only' | 'never' | 'any';
}

/** Says whether any of the events that were not assigned could go to a consumer. */
export type Remaining = (consumer: Omit<Consumer, 'wants'>) => {
  ready: boolean;
  lastAttemptReady: boolean;
};

interface Assignment {
  readonly consumer: Consumer;
  readonly batch: ReadyEvent[];
  bytes: number;
  /** How many of the keys that have ready events the consumer holds. */
  keys: number;
}

/**
 * Shares ready events among consumers: first an even share of the keys each, and then the rest to
 * whoever has room. Each batch is in the order of offsets. Sets the holder of each key it assigns.
 */
export function assign(
  ready: readonly ReadyEvent[],
  consumers: readonly Consumer[],
): { batches: ReadyEvent[][]; remaining: Remaining } {
  const all = consumers.map((consumer): Assignment => ({ consumer, batch: [], bytes: 0, keys: 0 }));
  const withRoom = all.filter(({ consumer }) => consumer.wants > 0);
  let left = ready;
  let draining = new Set<KeyQueue>();
  if (withRoom.length > 1) {
    const queues = new Set(ready.map(({ queue }) => queue));
    const held = groupBy(queues, ({ holder }) => holder);
    held.delete(null);
    for (const each of withRoom) each.keys = held.get(each.consumer.holder)?.length ?? 0;
    const holders = held.size + withRoom.filter(({ keys }) => keys === 0).length;
    const share = Math.ceil(queues.size / holders);
    if (withRoom.some(({ keys }) => keys < share)) draining = surplus(held.values(), share);
    for (const each of withRoom) left = fill(each, left, share, draining);
  }
  for (const each of withRoom) left = fill(each, left, Infinity, draining);
  const batches = all.map(({ batch }) => batch.sort((a, b) => a.event.offset - b.event.offset));
  return { batches, remaining: summarise(left) };
}

/**
 * A busy key always has a leased event, so the first consumer would keep all keys for good. The
 * keys beyond its share get no more events, and so come free. The quickest to drain are chosen.
 */
function surplus(queuesByHolder: Iterable<KeyQueue[]>, share: number): Set<KeyQueue> {
  return new Set(
    [...queuesByHolder].flatMap((own) => own.sort((a, b) => b.leases - a.leases).slice(share)),
  );
}

/** Moves into the batch what its consumer can take, and returns the other events. */
function fill(
  assignment: Assignment,
  ready: readonly ReadyEvent[],
  keysMax: number,
  draining: ReadonlySet<KeyQueue>,
): readonly ReadyEvent[] {
  const { holder, wants, lastAttempts } = assignment.consumer;
  const isFull = () => assignment.batch.length >= wants || assignment.bytes >= BATCH_BYTES_MAX;
  if (isFull()) return ready;
  return ready.filter((candidate) => {
    const { queue, event, isLastAttempt } = candidate;
    const isFree = queue.holder === null;
    const mayHold = isFree
      ? assignment.keys < keysMax
      : queue.holder === holder && !draining.has(queue);
    const isWanted = lastAttempts === 'any' || isLastAttempt === (lastAttempts === 'only');
    if (isFull() || !mayHold || !isWanted) return true;
    if (isFree) assignment.keys += 1;
    queue.holder = holder;
    assignment.batch.push(candidate);
    assignment.bytes += event.bytes;
    return false;
  });
}

function summarise(left: readonly ReadyEvent[]): Remaining {
  // The holders that there are events for. Null stands for anyone.
  const ordinaryFor = new Set<string | null>();
  const lastFor = new Set<string | null>();
  for (const { queue, isLastAttempt } of left) {
    (isLastAttempt ? lastFor : ordinaryFor).add(queue.holder);
  }
  return ({ holder, lastAttempts }) => {
    const ready = ordinaryFor.has(null) || ordinaryFor.has(holder);
    const lastAttemptReady = lastFor.has(null) || lastFor.has(holder);
    if (lastAttempts !== 'any') return { ready, lastAttemptReady };
    return { ready: ready || lastAttemptReady, lastAttemptReady: false };
  };
}

/** How many more ready events it takes to serve every consumer and still have one to announce. */
export function shortfall(ready: readonly ReadyEvent[], consumers: readonly Consumer[]): number {
  const byHolder = new Map<string | null, number>();
  for (const { queue } of ready) byHolder.set(queue.holder, (byHolder.get(queue.holder) ?? 0) + 1);
  let needed = 0;
  for (const { holder, wants } of consumers) {
    needed += Math.max(0, wants + 1 - (byHolder.get(holder) ?? 0));
  }
  return needed - (byHolder.get(null) ?? 0);
}
