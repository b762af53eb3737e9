import type { SubscriptionOptions } from '../../model/subscription.js';
import { retryDelayMs, type WebhookOutcome } from '../../security/webhook-post.js';

/** How many events are remembered as possible causes of an outage. */
const SUSPECTS_MAX = 10_000;
/** Probes cost no attempts, so only this keeps a small back-off from flooding the endpoint. */
const PROBE_MS_MIN = 50;

type Backoff = Pick<SubscriptionOptions, 'backoffMs' | 'maxBackoffMs'>;

interface WebhookAttempt {
  readonly eventId: string;
  /** It was sent during an outage. Only such an attempt can end the outage. */
  readonly isProbe: boolean;
}

/** Whether a webhook's endpoint is up, and when to try it next if not. It does no I/O. */
export class EndpointHealth {
  #outage: { reason: string; probes: number; probeAtMs: number } | undefined;
  #successes = 0;
  /** For each event that was turned away, the successes that there had been by then. */
  readonly #suspects = new Map<string, number>();

  get outage(): string | null {
    return this.#outage?.reason ?? null;
  }

  get probeAtMs(): number {
    return this.#outage?.probeAtMs ?? 0;
  }

  /** How many requests may be open: while it is down, one probe now and then. */
  limit(concurrency: number, nowMs: number): number {
    if (!this.#outage) return concurrency;
    return nowMs >= this.#outage.probeAtMs ? 1 : 0;
  }

  probeNow(): void {
    if (this.#outage) this.#outage.probeAtMs = 0;
  }

  /** Returns the outcome to act on, which differs if the event, not the endpoint, is at fault. */
  record(
    { eventId, isProbe }: WebhookAttempt,
    outcome: WebhookOutcome,
    backoff: Backoff,
    nowMs: number,
  ): WebhookOutcome {
    if (outcome.kind === 'gone' || outcome.kind === 'forbidden') return outcome;
    if (outcome.kind !== 'down') {
      if (isProbe) this.#outage = undefined;
      if (outcome.kind === 'delivered' && !this.#outage) this.#successes += 1;
      this.#suspects.delete(eventId);
      return outcome;
    }

    const { reason, retryAfterMs, mayBeTheEvent } = outcome;
    const othersGotThrough = (this.#suspects.get(eventId) ?? Infinity) < this.#successes;
    if (mayBeTheEvent && othersGotThrough && !this.#outage && retryAfterMs === undefined) {
      return { kind: 'failed', reason };
    }
    if (this.#suspects.size >= SUSPECTS_MAX) this.#suspects.clear();
    if (mayBeTheEvent) this.#suspects.set(eventId, this.#successes);

    const probes = this.#outage ? this.#outage.probes + (isProbe ? 1 : 0) : 1;
    const waitMs = retryDelayMs(outcome, probes, backoff);
    const probeAtMs = Math.max(this.probeAtMs, nowMs + Math.max(PROBE_MS_MIN, waitMs));
    this.#outage = { reason, probes, probeAtMs };
    return outcome;
  }
}
