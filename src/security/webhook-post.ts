import { backoffMs } from '../lib/clock.js';
import { retCodeOf } from '../model/eventmesh/push.js';
import type { Identity } from '../model/identity.js';
import type { EgressClient, PostOutcome, PostRequest } from './egress.js';
import type { Acl, AclAction } from './gate/acl.js';

// One attempt at a webhook, be it a subscription's or a task's. The caller keeps the progress.

/** One answer cannot delay the next attempt for longer than this. */
export const RETRY_DELAY_MS_MAX = 3_600_000;

export interface WebhookPostDependencies {
  readonly egress: EgressClient;
  readonly acl: () => Acl;
}

/** The right that whoever set the webhook must have at `atMs`. An operator is null. */
export interface OwnerRight {
  readonly owner: Identity | null;
  readonly action: AclAction;
  readonly resource: string;
  readonly atMs: number;
}

export type WebhookOutcome = { readonly kind: 'delivered' } | WebhookFailure;

type WebhookFailure = { readonly reason: string; readonly retryAfterMs?: number } & (
  | {
      /** The endpoint did not take this event, which uses an attempt. */
      readonly kind: 'failed';
      /** The endpoint says that another attempt would not help. */
      readonly isFinal?: boolean;
      readonly isTooLarge?: boolean;
    }
  /** The endpoint takes no events at all. If a proxy said so, the event may be the cause. */
  | { readonly kind: 'down'; readonly mayBeTheEvent: boolean }
  | { readonly kind: 'gone' }
  /** Nothing was sent, because the owner has lost its right. */
  | { readonly kind: 'forbidden' }
);

export async function postWebhook(
  { egress, acl }: WebhookPostDependencies,
  { owner, action, resource, atMs }: OwnerRight,
  request: PostRequest,
): Promise<WebhookOutcome> {
  const reason = acl().whyRevoked(owner, action, resource, atMs);
  return reason ? { kind: 'forbidden', reason } : classify(await egress.post(request));
}

/** The wait after so many failures in a row. The endpoint's `Retry-After` replaces the back-off. */
export function retryDelayMs(
  { retryAfterMs }: WebhookFailure,
  failures: number,
  backoff: { readonly backoffMs: number; readonly maxBackoffMs: number },
): number {
  return retryAfterMs ?? backoffMs(failures, backoff.backoffMs, backoff.maxBackoffMs);
}

export function classify(outcome: PostOutcome): WebhookOutcome {
  if (outcome.kind === 'broken') return { kind: 'failed', reason: outcome.reason };
  if (outcome.kind === 'unreachable') {
    return { kind: 'down', reason: outcome.reason, mayBeTheEvent: false };
  }
  const { status } = outcome;
  const reason = `the webhook answered ${status}`;
  const retryAfterMs = outcome.retryAfterMs && Math.min(outcome.retryAfterMs, RETRY_DELAY_MS_MAX);
  if (status >= 200 && status < 300) return classifyBody(outcome.answer);
  if (status === 410) return { kind: 'gone', reason };
  if (status === 429) return { kind: 'down', reason, retryAfterMs, mayBeTheEvent: false };
  if (status >= 502 && status <= 504)
    return { kind: 'down', reason, retryAfterMs, mayBeTheEvent: true };
  return { kind: 'failed', reason, retryAfterMs, isTooLarge: status === 413 };
}

/** Only EventMesh's subscribers have their answers read: 2 is "retry", 3 "failed", 5 "not listening". */
function classifyBody(body: string | undefined): WebhookOutcome {
  const retCode = body === undefined ? undefined : retCodeOf(body);
  if (retCode !== 2 && retCode !== 3 && retCode !== 5) return { kind: 'delivered' };
  return {
    kind: 'failed',
    reason: `the webhook answered retCode ${retCode}`,
    isFinal: retCode === 3,
  };
}
