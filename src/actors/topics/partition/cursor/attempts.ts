import { backoffMs } from '../../../../lib/clock.js';
import type {
  AttemptKind,
  CursorEnvironment,
  CursorPolicy,
  Nack,
  UnsettledEvent,
  Wait,
} from './types.js';

const JITTER = 0.2;

export const RELEASE: Nack = { release: true };
export const CONNECTION_LOST = { reason: 'connection lost' };

export function kindOf({ failures, reason }: UnsettledEvent, policy: CursorPolicy): AttemptKind {
  if (failures + 1 < policy.maxAttempts) return 'ordinary';
  return failures === 0 || reason === CONNECTION_LOST.reason ? 'suspect' : 'last';
}

export function usesAttempt({ release, deadLetter }: Nack): boolean {
  return !release || deadLetter === true;
}

/** What an event waits for after its lease has ended without an ack. Its `failures` include this one. */
export function waitAfter(
  nack: Nack,
  { failures, reason: earlier }: Pick<UnsettledEvent, 'failures' | 'reason'>,
  policy: CursorPolicy,
  { nowMs, random }: CursorEnvironment,
): Wait {
  if (!usesAttempt(nack))
    return { phase: 'waiting', retryAtMs: nowMs + (nack.delayMs ?? 0), reason: earlier };
  const reason = nack.reason ?? 'nacked';
  if (nack.deadLetter) return { phase: 'pendingDeadLetter', reason };
  if (failures >= policy.maxAttempts) return waitWhenExhausted(reason, policy);
  const jitter = 1 + JITTER * (2 * random() - 1);
  const delayMs =
    nack.delayMs ?? backoffMs(failures, policy.backoffMs, policy.maxBackoffMs) * jitter;
  return {
    phase: 'waiting',
    retryAtMs: nowMs + Math.round(delayMs),
    reason: reason === CONNECTION_LOST.reason ? reason : null,
  };
}

export function waitWhenExhausted(reason: string | null, { onExhausted }: CursorPolicy): Wait {
  return { phase: onExhausted === 'deadLetter' ? 'pendingDeadLetter' : 'blocked', reason };
}
