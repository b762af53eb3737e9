import { Alarm, systemClock as clock } from '../../../lib/clock.js';
import { messageOf } from '../../../lib/errors.js';
import { LeaseRenewer } from '../../../lib/lease-renewer.js';
import type { RequestContext, Settlement } from '../../../mesh/index.js';
import type { AdapterDependencies } from './dependencies.js';

export interface PushLease {
  readonly deliveryId: string;
  readonly lengthMs: number;
}

interface OpenPush {
  /** A broadcast has none. */
  readonly lease: PushLease | undefined;
  readonly onRemoved: () => void;
}

/**
 * The pushes that one consumer has not acked. These clients handle one at a time and cannot extend
 * a lease, so the mesh renews their leases for as long as they make progress.
 */
export class OpenPushes {
  readonly #deps: AdapterDependencies;
  readonly #context: RequestContext;
  /** The oldest is first. */
  readonly #open = new Map<number, OpenPush>();
  readonly #settling = new Set<Promise<unknown>>();
  readonly #renewer = new LeaseRenewer(clock, () => this.#renew());
  readonly #progressAlarm = new Alarm(clock, () => this.#checkProgress());
  readonly #onStuck: () => void;
  #acks: string[] = [];
  #serial = 0;
  #oldestSinceMs = 0;

  constructor(deps: AdapterDependencies, context: RequestContext, onStuck: () => void) {
    this.#deps = deps;
    this.#context = context;
    this.#onStuck = onStuck;
  }

  get size(): number {
    return this.#open.size;
  }

  /** Returns the push's serial number. */
  add(open: OpenPush): number {
    const nowMs = clock.now();
    if (this.#open.size === 0) this.#oldestSinceMs = nowMs;
    this.#open.set(++this.#serial, open);
    this.#progressAlarm.ringBy(this.#oldestSinceMs + this.#deps.timeouts.workMs);
    if (open.lease) this.#renewer.schedule(open.lease.lengthMs);
    return this.#serial;
  }

  ack(serial: number): void {
    const lease = this.#remove(serial);
    // The acks of one packet go to storage together.
    if (lease && this.#acks.push(lease.deliveryId) === 1) setImmediate(() => this.#sendAcks());
  }

  /** For an event that the protocol cannot carry. */
  reject(serial: number, reason: string): void {
    const lease = this.#remove(serial);
    if (lease) this.#settle([lease.deliveryId], { kind: 'nack', deadLetter: true, reason });
  }

  /** Stops renewing. Resolves once the acks so far are stored, or they would be delivered again. */
  async drop(serials: Iterable<number>): Promise<void> {
    for (const serial of serials) this.#remove(serial);
    if (this.#open.size === 0) {
      this.#renewer.stop();
      this.#progressAlarm.clear();
    }
    this.#sendAcks();
    await Promise.all(this.#settling);
  }

  #remove(serial: number): PushLease | undefined {
    const open = this.#open.get(serial);
    if (this.#open.keys().next().value === serial) this.#oldestSinceMs = clock.now();
    this.#open.delete(serial);
    open?.onRemoved();
    return open?.lease;
  }

  #sendAcks(): void {
    this.#settle(this.#acks, { kind: 'ack' });
    this.#acks = [];
  }

  #renew(): number {
    const leases = [...this.#open.values()].flatMap(({ lease }) => lease ?? []);
    this.#settle(
      leases.map(({ deliveryId }) => deliveryId),
      { kind: 'extend' },
    );
    return leases.reduce((shortest, { lengthMs }) => Math.min(shortest, lengthMs), Infinity);
  }

  #checkProgress(): void {
    if (this.#open.size === 0) return;
    const dueMs = this.#oldestSinceMs + this.#deps.timeouts.workMs;
    if (dueMs <= clock.now()) this.#onStuck();
    else this.#progressAlarm.ringBy(dueMs);
  }

  #settle(ids: readonly string[], settlement: Settlement): void {
    if (ids.length === 0) return;
    const { mesh, logger } = this.#deps;
    const settled: Promise<unknown> = mesh.settling
      .settle(this.#context, ids, settlement)
      .catch((error: unknown) => {
        const fields = { kind: settlement.kind, cause: messageOf(error) };
        logger.warn(fields, "an EventMesh client's deliveries are left to time out");
      })
      .finally(() => this.#settling.delete(settled));
    this.#settling.add(settled);
  }
}
