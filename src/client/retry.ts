import { backoffMs, type Clock, sleep } from '../lib/clock.js';

/** Half the server's deduplication window, so that a last retry is still recognised as one. */
export const RETRY_FOR_MS = 60_000;
const BACKOFF_FIRST_MS = 50;
const BACKOFF_MAX_MS = 2000;

export interface RetryPolicy {
  readonly retryForMs: number;
  readonly signal?: AbortSignal;
  /** The wait before the next attempt, or undefined if the error is final. */
  delayMsAfter(error: unknown, failures: number): number | undefined;
  onRetry(error: Error, failures: number): void;
}

/** With jitter, so that the clients of a restarted node do not all return at once. */
export function retryDelayMs(clock: Clock, failures: number): number {
  return backoffMs(failures, BACKOFF_FIRST_MS, BACKOFF_MAX_MS) * (0.5 + clock.random() / 2);
}

/** Rejects with the last error once that is final, or there is no time for another attempt. */
export async function withRetries<T>(
  clock: Clock,
  policy: RetryPolicy,
  attempt: (leftMs: number) => Promise<T>,
): Promise<T> {
  const { signal } = policy;
  const deadlineMs = clock.now() + policy.retryForMs;
  for (let failures = 1; ; failures++) {
    signal?.throwIfAborted();
    try {
      return await attempt(Math.max(1, deadlineMs - clock.now()));
    } catch (error) {
      signal?.throwIfAborted();
      const delayMs = policy.delayMsAfter(error, failures);
      if (delayMs === undefined || clock.now() + delayMs >= deadlineMs) throw error;
      policy.onRetry(error as Error, failures);
      await sleep(clock, delayMs, signal);
    }
  }
}
