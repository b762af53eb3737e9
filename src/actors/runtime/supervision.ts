import { backoffMs } from '../../lib/clock.js';

export interface RestartPolicy {
  /** More crashes than this within the window escalate. */
  readonly restartsMax: number;
  readonly windowMs: number;
  readonly backoffMs: number;
  readonly maxBackoffMs: number;
}

export const ACTOR_RESTARTS: RestartPolicy = {
  restartsMax: 5,
  windowMs: 60_000,
  backoffMs: 10,
  maxBackoffMs: 30_000,
};

export const WORKER_RESTARTS: RestartPolicy = {
  restartsMax: 10,
  windowMs: 10_000,
  backoffMs: 10,
  maxBackoffMs: 2000,
};

/** An outage of storage never escalates, and the actor restarts soon after it ends. */
export const OUTAGE_RESTARTS: RestartPolicy = {
  restartsMax: Infinity,
  windowMs: 10_000,
  backoffMs: 10,
  maxBackoffMs: 500,
};

interface RestartDecision {
  /** The history to pass in at the next crash. */
  readonly crashTimes: readonly number[];
  readonly restartAfterMs: number;
  /** Restarting has not helped: the next supervisor up should try something bigger. */
  readonly escalate: boolean;
}

export function onCrash(
  policy: RestartPolicy,
  crashTimes: readonly number[],
  nowMs: number,
): RestartDecision {
  const recent = [...crashTimes.filter((atMs) => nowMs - atMs < policy.windowMs), nowMs];
  return {
    crashTimes: recent,
    restartAfterMs: backoffMs(recent.length, policy.backoffMs, policy.maxBackoffMs),
    escalate: recent.length > policy.restartsMax,
  };
}
