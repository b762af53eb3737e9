import type { Clock } from '../../lib/clock.js';
import { LeaseRenewer } from '../../lib/lease-renewer.js';
import type { DeliveriesHead } from '../connection.js';
import type { ClientSettings } from '../settings.js';
import { type DeliverySettings, OpenDelivery } from './delivery.js';
import type { Settlements } from './settlements.js';

/** A lease starts at the server, an unknown time before its event arrives. */
const TRUSTED_SHARE_OF_FIRST_LEASE = 0.5;

export interface DeliveryLease {
  readonly delivery: OpenDelivery;
  /** The lease is known to last until then. After that, the server must confirm it. */
  heldUntilMs: number;
  /** Its place among the held leases. */
  index: number;
}

/** Keeps the leases of running and queued events alive, with one timer and one command for all. */
export class Leases<Held extends DeliveryLease> {
  readonly #settings: DeliverySettings;
  readonly #clock: Clock;
  readonly #settlements: Settlements;
  readonly #onLost: (leases: readonly Held[]) => void;
  /**
   * In no order. Not a Set: the tables that one outgrows keep their entries, and so would carry
   * finished events into the old generation.
   */
  readonly #held: Held[] = [];
  readonly #renewer: LeaseRenewer;
  #ackTimeoutMs = 0;
  #isRenewing = false;

  constructor(
    settings: ClientSettings,
    settlements: Settlements,
    onLost: (leases: readonly Held[]) => void,
  ) {
    const { clock } = settings;
    this.#settings = settings;
    this.#clock = clock;
    this.#settlements = settlements;
    this.#onLost = onLost;
    this.#renewer = new LeaseRenewer(clock, () => this.#renewAll());
  }

  get held(): readonly Held[] {
    return this.#held;
  }

  /** Takes on the deliveries of one message. `enqueue` makes the runner's record of each. */
  hold(
    head: DeliveriesHead,
    texts: readonly string[],
    enqueue: (delivery: OpenDelivery, heldUntilMs: number, index: number) => Held,
  ): void {
    this.#ackTimeoutMs = head.ackTimeoutMs;
    const heldUntilMs = this.#clock.now() + head.ackTimeoutMs * TRUSTED_SHARE_OF_FIRST_LEASE;
    const held = this.#held;
    texts.forEach((raw, at) =>
      held.push(enqueue(new OpenDelivery(this.#settings, head, at, raw), heldUntilMs, held.length)),
    );
    this.#renewer.schedule(head.ackTimeoutMs);
  }

  holds(lease: Held): boolean {
    return this.#held[lease.index] === lease;
  }

  forget(lease: Held): void {
    if (!this.holds(lease)) return;
    const last = this.#held.pop() as Held;
    if (last === lease) return;
    last.index = lease.index;
    this.#held[last.index] = last;
  }

  /** Gives events back without using an attempt. */
  release(leases: readonly Held[]): void {
    for (const lease of leases) this.forget(lease);
    this.#settlements.release(leases.map(({ delivery }) => delivery.deliveryId));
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
      const staleIds = new Set(stale);
      const lost: Held[] = [];
      for (const lease of leases) {
        if (!staleIds.has(lease.delivery.deliveryId)) lease.heldUntilMs = untilMs;
        else if (this.holds(lease)) lost.push(lease);
      }
      for (const lease of lost) this.forget(lease);
      if (lost.length > 0) this.#onLost(lost);
      then();
    });
  }

  #renewAll(): number {
    if (this.#held.length === 0) return Infinity;
    if (!this.#isRenewing) {
      this.#isRenewing = true;
      this.renew([...this.#held], () => (this.#isRenewing = false));
    }
    return this.#ackTimeoutMs;
  }
}
