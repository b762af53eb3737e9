import type { CursorReport } from '../actors/topics/protocol.js';
import { sum } from '../lib/collections.js';

export interface CursorTotals {
  /** Unsettled and unread events. Filters have not yet been applied to the unread ones. */
  readonly backlog: number;
  readonly inFlight: number;
  readonly oldestUnackedAgeMs: number | null;
  /** An estimate of the disk that it keeps from the default retention. */
  readonly retainedBytes: number;
  readonly deadLettered: number;
  readonly lostToRetention: number;
}

/** Adds up the cursors of one subscription. */
export function totalsOf(reports: readonly CursorReport[], nowMs: number): CursorTotals {
  const oldestMs = reports.reduce(
    (ms, report) => Math.min(ms, report.oldestUnackedAtMs ?? ms),
    Infinity,
  );
  return {
    backlog: sum(reports, ({ unread, unsettled }) => unread + unsettled),
    inFlight: sum(reports, ({ inFlight }) => inFlight),
    oldestUnackedAgeMs: oldestMs === Infinity ? null : Math.max(0, nowMs - oldestMs),
    retainedBytes: sum(reports, ({ retainedBytes }) => retainedBytes),
    deadLettered: sum(reports, ({ deadLettered }) => deadLettered),
    lostToRetention: sum(reports, ({ lostToRetention }) => lostToRetention),
  };
}
