import { ignore } from '../../../lib/async.js';
import { asBuffer } from '../../../lib/json/text.js';
import type { RateLimit } from '../../../model/subscription.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { ActorClock } from '../../runtime/actor-clock.js';
import { SortedStore } from '../../runtime/sorted-store/sorted-store.js';

/** Timers and hops make each request a little late. A busy bucket makes up for this much of that. */
const CATCH_UP_MS = 20;
/**
 * From this interval on it does the opposite, and adds a margin. Deliveries differ in how long they
 * take to arrive, and a receiver that counts them must not find one too many in a second.
 */
const SLOW_INTERVAL_MS = 50;
const MARGIN = 0.03;
const MARGIN_MS_MAX = 30;
/** At a shorter interval another token may have gone since, and one that is lost matters little. */
const REFUND_FROM_INTERVAL_MS = 1000;
/** Asking more often would cost more than it gains. */
const RETRY_MS_MIN = 2;
/** Those ahead in the line may never come, so the others look again this soon after the next token. */
const RECHECK_MS = 1000;
/** Sums of fractions fall just short of whole numbers. */
const ROUNDING = 1e-3;

const timeOf = (stored: Uint8Array) => asBuffer(stored).readDoubleBE();

/** A rate limit's token buckets. Each is kept as the time at which it will be full, and until then. */
export class Buckets {
  readonly store: SortedStore;
  readonly #clock: ActorClock;
  readonly #intervalMs: number;
  readonly #burst: number;
  readonly #catchUpMs: number;
  /** Of the values that were last loaded. */
  #fullAt = new Map<string, number | undefined>();

  constructor(context: ActorContext, clock: ActorClock, { perSecond, burst = 1 }: RateLimit) {
    const intervalMs = 1000 / perSecond;
    const isSlow = intervalMs >= SLOW_INTERVAL_MS;
    this.#clock = clock;
    this.#intervalMs = intervalMs + (isSlow ? Math.min(MARGIN * intervalMs, MARGIN_MS_MAX) : 0);
    this.#burst = burst;
    this.#catchUpMs = isSlow ? 0 : CATCH_UP_MS;
    const cutoff = () => clock.now() - 2 * this.#catchUpMs;
    // Damage is logged, and only fills some buckets.
    this.store = new SortedStore(context, 'buckets', {
      expiry: { timeOf, cutoff },
      onDamage: ignore,
    });
  }

  /** The other methods take only these values. */
  async load(values: Iterable<string>): Promise<void> {
    const keys = [...new Set(values)];
    const stored = await this.store.get(keys);
    this.#fullAt = new Map(stored.map((own, at) => [keys[at] ?? '', own && timeOf(own)]));
  }

  available(value: string, nowMs: number): number {
    const missing = (this.#fullAtMs(value, nowMs) - nowMs) / this.#intervalMs;
    return Math.floor(this.#burst - missing + ROUNDING);
  }

  take(value: string, count: number, nowMs: number): void {
    this.#set(value, this.#fullAtMs(value, nowMs) + count * this.#intervalMs);
  }

  refund(value: string): void {
    const fullAtMs = this.#fullAt.get(value);
    if (fullAtMs !== undefined && this.#intervalMs >= REFUND_FROM_INTERVAL_MS)
      this.#set(value, fullAtMs - this.#intervalMs);
  }

  /** For a partition that has so many ahead of it. */
  retryInMs(value: string, ahead: number, nowMs: number): number {
    const nextInMs = this.#fullAtMs(value, nowMs) + (1 - this.#burst) * this.#intervalMs - nowMs;
    const ownInMs = Math.min(
      nextInMs + ahead * this.#intervalMs,
      Math.max(0, nextInMs) + RECHECK_MS,
    );
    return Math.max(RETRY_MS_MIN, Math.ceil(ownInMs));
  }

  #fullAtMs(value: string, nowMs: number): number {
    return Math.max(this.#fullAt.get(value) ?? nowMs, nowMs - this.#catchUpMs);
  }

  #set(value: string, fullAtMs: number): void {
    const stored = Buffer.allocUnsafe(8);
    stored.writeDoubleBE(fullAtMs);
    this.#fullAt.set(value, fullAtMs);
    this.store.set(value, stored);
    this.#clock.store();
  }
}
