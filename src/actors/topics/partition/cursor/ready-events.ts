import type { CursorPolicy, UnsettledEvent } from './types.js';

/** The unsettled events of one key. An event that needs no order has a queue to itself. */
export interface KeyQueue {
  /** While it is set, only this holder may get more events of the key. */
  holder: string | null;
  /** How many of its events are leased. */
  leases: number;
  /** No later event of the key may be delivered for now. */
  isClosed: boolean;
}

export interface ReadyEvent {
  readonly event: Readonly<UnsettledEvent>;
  readonly queue: KeyQueue;
  readonly isLastAttempt: boolean;
}

export interface ReadyEvents {
  /** What may be delivered now, by offset. A consumer must take a key's events from the front. */
  readonly ready: readonly ReadyEvent[];
  readonly nextLeaseEndMs: number;
  readonly nextRetryMs: number;
}

/** Works out which of the unsettled events may be delivered. This is where key order is kept. */
export function findReady(
  unsettled: Iterable<Readonly<UnsettledEvent>>,
  { ordering, maxAttempts }: CursorPolicy,
  nowMs: number,
): ReadyEvents {
  const queues = new Map<string, KeyQueue>();
  const ready: ReadyEvent[] = [];
  let nextLeaseEndMs = Infinity;
  let nextRetryMs = Infinity;

  for (const event of unsettled) {
    const key = ordering === 'none' ? null : event.key;
    let queue = key === null ? undefined : queues.get(key);
    const isFirst = queue === undefined;
    queue ??= { holder: null, leases: 0, isClosed: false };
    if (isFirst && key !== null) queues.set(key, queue);

    // An event that has failed, or has only one try left, goes out with no other of its key.
    const isLastAttempt = event.failures + 1 >= maxAttempts;
    const goesAlone = ordering === 'strict' || event.failures > 0 || isLastAttempt;

    if (event.grant) {
      queue.holder = event.grant.holder.id;
      queue.leases += 1;
      nextLeaseEndMs = Math.min(nextLeaseEndMs, event.dueMs);
    } else if (event.phase !== 'waiting' || (goesAlone && !isFirst)) {
      queue.isClosed = true;
    } else if (event.dueMs > nowMs) {
      queue.isClosed = true;
      nextRetryMs = Math.min(nextRetryMs, event.dueMs);
    } else if (!queue.isClosed) {
      ready.push({ event, queue, isLastAttempt });
    }
    if (goesAlone) queue.isClosed = true;
  }
  return { ready, nextLeaseEndMs, nextRetryMs };
}
