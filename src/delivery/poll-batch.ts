import { deferred } from '../lib/async.js';
import { Alarm, type Clock } from '../lib/clock.js';
import { sum } from '../lib/collections.js';
import type { DeliveryBatch } from './batch.js';

/** How long a delivery may wait for those of other sources, and what part of its lease at most. */
const HOLD_MS_MAX = 1000;
const HOLD_SHARE_OF_LEASE = 0.1;

/**
 * The deliveries for one poll's response. Their leases are already running, so the batch closes
 * soon after the first. Otherwise a slow partition would let the leases of the others expire.
 */
export class PollBatch {
  readonly #clock: Clock;
  readonly #alarm: Alarm;
  readonly #closed = deferred();
  readonly #batches: DeliveryBatch[] = [];
  #isOpen = true;
  #count = 0;
  #bytes = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#alarm = new Alarm(clock, () => this.close());
  }

  get isOpen(): boolean {
    return this.#isOpen;
  }

  get count(): number {
    return this.#count;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** False if the batch is too late. */
  add(batch: DeliveryBatch): boolean {
    if (!this.#isOpen) return false;
    this.#batches.push(batch);
    this.#count += batch.deliveries.length;
    this.#bytes += sum(batch.deliveries, ({ json }) => json.length);
    const { ackTimeoutMs } = batch.source.subscription.options;
    const holdMs = Math.min(HOLD_MS_MAX, ackTimeoutMs * HOLD_SHARE_OF_LEASE);
    this.#alarm.ringBy(this.#clock.now() + holdMs);
    return true;
  }

  /** Resolves when the pulls have ended, or it has closed. */
  async waitFor(pulls: readonly Promise<void>[]): Promise<void> {
    await Promise.race([Promise.all(pulls), this.#closed.promise]);
  }

  close(): DeliveryBatch[] {
    this.#isOpen = false;
    this.#alarm.clear();
    this.#closed.resolve();
    return this.#batches;
  }
}
