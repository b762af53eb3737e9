import type { ActorContext } from '../../runtime/actor.js';
import type { CursorCounts } from './cursor/types.js';

const DROPPED = [
  ['deadLettered', 'dead_letters'],
  ['expired', 'expired_events'],
  ['lostToRetention', 'retention_lost_events'],
  ['unreadable', 'unreadable_events'],
] as const;

type Name =
  (typeof DROPPED)[number][1] | `${'delivered' | 'redelivered' | 'acked' | 'nacked'}_events`;

/** Reports what one cursor does. A turn whose commit fails has been counted all the same. */
export class CursorMeter {
  readonly #context: ActorContext;
  readonly #labels: { tenant: string; topic: string };
  #reported: CursorCounts;

  constructor(context: ActorContext, topic: string, counts: CursorCounts) {
    this.#context = context;
    this.#labels = { tenant: context.tenant, topic };
    this.#reported = { ...counts };
  }

  count(name: Name, amount: number): void {
    if (amount > 0) this.#context.meter.count(name, this.#labels, amount);
  }

  delivered(deliveryCounts: readonly number[], firstStoredAtMs: number | undefined): void {
    const { meter, clock, tenant } = this.#context;
    this.count('delivered_events', deliveryCounts.length);
    this.count(
      'redelivered_events',
      deliveryCounts.filter((deliveryCount) => deliveryCount > 1).length,
    );
    if (deliveryCounts[0] === 1 && firstStoredAtMs !== undefined) {
      meter.time('delivery_lag', { tenant }, clock.wallMs() - firstStoredAtMs);
    }
  }

  dropped(counts: CursorCounts): void {
    for (const [cause, name] of DROPPED) this.count(name, counts[cause] - this.#reported[cause]);
    this.#reported = { ...counts };
  }
}
