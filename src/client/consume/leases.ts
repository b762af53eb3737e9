import type { Clock } from '../../lib/clock.js';
import { LeaseRenewer } from '../../lib/lease-renewer.js';
import type { DeliveriesHead } from '../connection.js';
import type { Delivery } from './handler.js';
import type { Settlements } from './settlements.js';

/** A lease starts at the server, an unknown time before its event arrives. */
const TRUSTED_SHARE_OF_FIRST_LEASE = 0.5;

export interface DeliveryLease {
  readonly delivery: Delivery;
  /** Until when the server is known to hold it for us. After that it must be asked. */
  heldUntilMs: number;
}

export function firstHeldUntil(arrivedAtMs: number, { ackTimeoutMs }: DeliveriesHead): number {
  return arrivedAtMs + ackTimeoutMs * TRUSTED_SHARE_OF_FIRST_LEASE;
}

export function deliveryAt(head: DeliveriesHead, place: number, raw: string): Delivery {
  return {
    deliveryId: head.deliveryIds[place] as string,
    topic: head.topic,
    partition: head.partition,
    offset: head.offsets[place] as number,
    attempt: head.attempts[place] as number,
    raw,
    ...head.traces?.[place],
  };
}

/** Keeps the leases of running and queued events alive, with one timer and one command for all. */
export class Leases<Held extends DeliveryLease> {
  readonly #clock: Clock;
  readonly #settlements: Settlements;
  readonly #onLost: (lease: Held) => void;
  readonly #held = new Set<Held>();
  readonly #renewer: LeaseRenewer;
  #ackTimeoutMs = 0;
  #isRenewing = false;

  constructor(clock: Clock, settlements: Settlements, onLost: (lease: Held) => void) {
    this.#clock = clock;
    this.#settlements = settlements;
    this.#onLost = onLost;
    this.#renewer = new LeaseRenewer(clock, () => this.#renewAll());
  }

  get held(): ReadonlySet<Held> {
    return this.#held;
  }

  hold(leases: readonly Held[], ackTimeoutMs: number): void {
    this.#ackTimeoutMs = ackTimeoutMs;
    for (const lease of leases) this.#held.add(lease);
    this.#renewer.schedule(ackTimeoutMs);
  }

  forget(lease: Held): void {
    this.#held.delete(lease);
  }

  close(): void {
    this.#renewer.stop();
  }

  /** Extends leases, which is also the way to learn which of them are lost. */
  renew(leases: readonly Held[], then: () => void): void {
    const ackTimeoutMs = this.#ackTimeoutMs;
    const untilMs = this.#clock.now() + ackTimeoutMs;
    const deliveryIds = leases.map(({ delivery }) => delivery.deliveryId);
    this.#settlements.send({ type: 'extend', deliveryIds, ackTimeoutMs }, (stale) => {
      const lost = new Set(stale);
      for (const lease of leases) {
        if (!lost.has(lease.delivery.deliveryId)) lease.heldUntilMs = untilMs;
        else if (this.#held.delete(lease)) this.#onLost(lease);
      }
      then();
    });
  }

  #renewAll(): number {
    if (this.#held.size === 0) return Infinity;
    if (!this.#isRenewing) {
      this.#isRenewing = true;
      this.renew([...this.#held], () => (this.#isRenewing = false));
    }
    return this.#ackTimeoutMs;
  }
}
