import { retCodeOf } from '../model/eventmesh/push.js';
import type { PostOutcome } from './egress.js';

/** An endpoint cannot stop its own subscription for longer than this with one answer. */
const RETRY_AFTER_MS_MAX = 3_600_000;

export type Verdict =
  | { readonly kind: 'delivered' }
  /** The endpoint had its chance with this event, which uses an attempt. */
  | {
      readonly kind: 'failed';
      readonly reason: string;
      readonly retryAfterMs?: number;
      /** It says that another attempt would not help. */
      readonly isFinal?: boolean;
    }
  /** The endpoint is not taking events at all. `mayBeTheEvent` if a proxy spoke for it. */
  | {
      readonly kind: 'down';
      readonly reason: string;
      readonly retryAfterMs?: number;
      readonly mayBeTheEvent: boolean;
    }
  | { readonly kind: 'gone'; readonly reason: string };

export function judge(outcome: PostOutcome): Verdict {
  if (outcome.kind === 'broken') return { kind: 'failed', reason: outcome.reason };
  if (outcome.kind === 'unreachable') {
    return { kind: 'down', reason: outcome.reason, mayBeTheEvent: false };
  }
  const { status } = outcome;
  const reason = `the webhook answered ${status}`;
  const retryAfterMs = outcome.retryAfterMs && Math.min(outcome.retryAfterMs, RETRY_AFTER_MS_MAX);
  if (status >= 200 && status < 300) return judgeAnswer(outcome.answer);
  if (status === 410) return { kind: 'gone', reason };
  if (status === 429) return { kind: 'down', reason, retryAfterMs, mayBeTheEvent: false };
  if (status >= 502 && status <= 504)
    return { kind: 'down', reason, retryAfterMs, mayBeTheEvent: true };
  return { kind: 'failed', reason, retryAfterMs };
}

/** Only EventMesh's subscribers have their answers read: 2 is "retry", 3 "failed", 5 "not listening". */
function judgeAnswer(answer: string | undefined): Verdict {
  const retCode = answer === undefined ? undefined : retCodeOf(answer);
  if (retCode !== 2 && retCode !== 3 && retCode !== 5) return { kind: 'delivered' };
  return {
    kind: 'failed',
    reason: `the webhook answered retCode ${retCode}`,
    isFinal: retCode === 3,
  };
}
