import { Heap, type HeapEntry, moveTo } from '../../../lib/heap.js';
import type { RateLimit } from '../../../model/subscription.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorState } from '../../runtime/actor-state.js';

const BUCKET_KEYS = 'bucket/';
const bucketFormat = defineFormat<number>('a token bucket', 1);
/** Buckets that are not full, at about 300 bytes each. Past it, other values wait until one is. */
export const BUCKETS_MAX = 100_000;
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

/** A rate limit's token buckets. Each is kept as the time at which it will be full. */
export class Buckets {
  readonly #state: ActorState;
  readonly #intervalMs: number;
  readonly #burst: number;
  readonly #catchUpMs: number;
  readonly #byValue = new Map<string, HeapEntry<string>>();
  readonly #byFullAt = new Heap<string>();

  constructor(state: ActorState, { perSecond, burst = 1 }: RateLimit) {
    const intervalMs = 1000 / perSecond;
    const isSlow = intervalMs >= SLOW_INTERVAL_MS;
    this.#state = state;
    this.#intervalMs = intervalMs + (isSlow ? Math.min(MARGIN * intervalMs, MARGIN_MS_MAX) : 0);
    this.#burst = burst;
    this.#catchUpMs = isSlow ? 0 : CATCH_UP_MS;
    for (const key of state.keys(BUCKET_KEYS))
      this.#place(key.slice(BUCKET_KEYS.length), state.get(key, bucketFormat) ?? 0);
  }

  get size(): number {
    return this.#byValue.size;
  }

  /** When one can be forgotten. */
  get nextFullAtMs(): number {
    return this.#byFullAt.firstPriority + 2 * this.#catchUpMs;
  }

  /** Call it before the others, whenever the time has moved on. */
  forgetFull(nowMs: number): void {
    for (let value; this.nextFullAtMs <= nowMs && (value = this.#byFullAt.first) !== undefined;) {
      this.#place(value, Infinity);
      this.#state.delete(BUCKET_KEYS + value);
    }
  }

  available(value: string, nowMs: number): number {
    const missing = (this.#fullAtMs(value, nowMs) - nowMs) / this.#intervalMs;
    return this.#hasRoomFor(value) ? Math.floor(this.#burst - missing + ROUNDING) : 0;
  }

  take(value: string, count: number, nowMs: number): void {
    this.#store(value, this.#fullAtMs(value, nowMs) + count * this.#intervalMs);
  }

  refund(value: string): void {
    const entry = this.#byValue.get(value);
    if (entry && this.#intervalMs >= REFUND_FROM_INTERVAL_MS)
      this.#store(value, entry.priority - this.#intervalMs);
  }

  /** For a partition that has so many ahead of it. */
  retryInMs(value: string, ahead: number, nowMs: number): number {
    const nextAtMs = this.#hasRoomFor(value)
      ? this.#fullAtMs(value, nowMs) + (1 - this.#burst) * this.#intervalMs
      : this.nextFullAtMs;
    const ownAtMs = Math.min(
      nextAtMs + ahead * this.#intervalMs,
      Math.max(nextAtMs, nowMs) + RECHECK_MS,
    );
    return Math.max(RETRY_MS_MIN, Math.ceil(ownAtMs - nowMs));
  }

  #hasRoomFor(value: string): boolean {
    return this.size < BUCKETS_MAX || this.#byValue.has(value);
  }

  #fullAtMs(value: string, nowMs: number): number {
    return Math.max(this.#byValue.get(value)?.priority ?? nowMs, nowMs - this.#catchUpMs);
  }

  #store(value: string, fullAtMs: number): void {
    this.#place(value, fullAtMs);
    this.#state.set(BUCKET_KEYS + value, bucketFormat, fullAtMs);
  }

  #place(value: string, fullAtMs: number): void {
    const entry = moveTo(this.#byValue.get(value), this.#byFullAt, value, fullAtMs);
    if (entry) this.#byValue.set(value, entry);
    else this.#byValue.delete(value);
  }
}
