import type { CursorPolicy, UnsettledEvent } from './types.js';

/** The unsettled events of one key. An event that needs no order has a lane to itself. */
export interface Lane {
  /** While it is set, only this holder may get more of the lane. */
  holder: string | null;
  /** How many of its events are out. */
  leases: number;
  /** Nothing further along may go out for now. */
  isClosed: boolean;
}

export interface Offer {
  readonly entry: Readonly<UnsettledEvent>;
  readonly lane: Lane;
  readonly isLastAttempt: boolean;
}

export interface Survey {
  /** What may go out now, by offset. Of each lane, a taker must take from the front. */
  readonly offers: readonly Offer[];
  readonly nextLeaseEndMs: number;
  readonly nextRetryMs: number;
}

/** Works out from the entries alone which may be delivered. This is where key order is kept. */
export function survey(
  entries: Iterable<Readonly<UnsettledEvent>>,
  { ordering, maxAttempts }: CursorPolicy,
  nowMs: number,
): Survey {
  const lanes = new Map<string, Lane>();
  const offers: Offer[] = [];
  let nextLeaseEndMs = Infinity;
  let nextRetryMs = Infinity;

  for (const entry of entries) {
    const key = ordering === 'none' ? null : entry.key;
    let lane = key === null ? undefined : lanes.get(key);
    const isFirst = lane === undefined;
    lane ??= { holder: null, leases: 0, isClosed: false };
    if (isFirst && key !== null) lanes.set(key, lane);

    // An event that has failed, or has only one try left, goes out with no other of its key.
    const isLastAttempt = entry.failures + 1 >= maxAttempts;
    const needsLaneToItself = ordering === 'strict' || entry.failures > 0 || isLastAttempt;

    if (entry.grant) {
      lane.holder = entry.grant.holder.id;
      lane.leases += 1;
      nextLeaseEndMs = Math.min(nextLeaseEndMs, entry.dueMs);
    } else if (entry.phase !== 'waiting' || (needsLaneToItself && !isFirst)) {
      lane.isClosed = true;
    } else if (entry.dueMs > nowMs) {
      lane.isClosed = true;
      nextRetryMs = Math.min(nextRetryMs, entry.dueMs);
    } else if (!lane.isClosed) {
      offers.push({ entry, lane, isLastAttempt });
    }
    if (needsLaneToItself) lane.isClosed = true;
  }
  return { offers, nextLeaseEndMs, nextRetryMs };
}
