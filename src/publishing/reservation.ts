import { MeshError } from '../model/errors.js';
import type { MemoryShares, Share } from './memory-shares.js';
import { AGAIN, type SliceScheduler } from './scheduler.js';

/** A body is in memory twice: as it came, and as text or on its way to storage. */
const COPIES = 2;
/** What a request takes besides its body. */
const REQUEST_OVERHEAD_BYTES = 4096;
/** A parsed event takes about 400 bytes besides its text, and more with a trace. */
export const EVENT_OVERHEAD_BYTES = 512;
/** Events that take this much memory are parsed in about 5 ms. */
const SLICE_BYTES = 512 * 1024;
/** A body up to this size is parsed at once: to queue it would cost more. */
const AT_ONCE_BYTES = 4096;

export function estimateOf(bodyBytes: number): number {
  return COPIES * bodyBytes + REQUEST_OVERHEAD_BYTES;
}

/** What the reservations of a node have in common. */
export interface ReservationPool {
  readonly memory: MemoryShares;
  readonly scheduler: SliceScheduler;
  /** The most text that the events of one request may come to. */
  readonly textBytesMax: number;
  /** Those that wait for memory to parse on, the first one first, each with what wakes it. */
  readonly waiting: Map<Reservation, () => void>;
  /** The one that goes on beyond the limit. Without it, all could wait for each other. */
  overdrawn: Reservation | undefined;
}

/**
 * The memory of one admitted request. It grows as events are parsed. If there is no room for that
 * it waits, and is never refused.
 */
export class Reservation {
  readonly share: Share;
  readonly #pool: ReservationPool;
  #bodyBytes: number;
  #bytes = 0;
  #textBytes = 0;

  constructor(pool: ReservationPool, share: Share, bodyBytes: number, bytes: number) {
    this.#pool = pool;
    this.share = share;
    this.#bodyBytes = bodyBytes;
    this.#grow(bytes);
  }

  /** For a body that was admitted before its length was known. */
  shrinkTo(bodyBytes: number): void {
    this.#bodyBytes = bodyBytes;
    const excess = this.#bytes - estimateOf(bodyBytes);
    if (excess > 0) this.#grow(-excess);
  }

  /** To be called once. */
  release(): void {
    const pool = this.#pool;
    this.#grow(-this.#bytes);
    if (pool.overdrawn === this) pool.overdrawn = undefined;
    for (const [waiter, wake] of pool.waiting) {
      if (!waiter.#mayGoOn()) continue;
      pool.waiting.delete(waiter);
      wake();
    }
  }

  /** For parsing that cannot be sliced. */
  inTurn<T>(work: () => T): Promise<T> {
    return this.#pool.scheduler.run(this.share, work);
  }

  /** Takes all the events, which are parsed as they are asked for, a slice at a time. */
  collect<T>(events: Iterable<T>, textBytesOf: (event: T) => number): T[] | Promise<T[]> {
    const iterator = events[Symbol.iterator]();
    const all: T[] = [];
    const readSlice = () => this.#readSlice(iterator, textBytesOf, all);
    if (this.#bodyBytes <= AT_ONCE_BYTES && readSlice()) return all;
    return this.#readInTurns(readSlice, all);
  }

  async #readInTurns<T>(readSlice: () => boolean, all: T[]): Promise<T[]> {
    const { scheduler, waiting } = this.#pool;
    const step = () => {
      if (this.#mayGoOn()) return readSlice() ? 'done' : AGAIN;
      return new Promise<void>((wake) => waiting.set(this, wake));
    };
    while ((await scheduler.run<'done' | Promise<void>>(this.share, step)) !== 'done');
    return all;
  }

  /** Returns whether that was the last. */
  #readSlice<T>(iterator: Iterator<T>, textBytesOf: (event: T) => number, all: T[]): boolean {
    let [count, textBytes, isDone] = [0, 0, false];
    while (!isDone && count * EVENT_OVERHEAD_BYTES + textBytes < SLICE_BYTES) {
      const next = iterator.next();
      if (next.done) {
        isDone = true;
      } else {
        all.push(next.value);
        count += 1;
        textBytes += textBytesOf(next.value);
      }
    }
    this.#count(count, textBytes);
    return isDone;
  }

  /** Events that are made from another format, and repeat parts of it, may be larger than the body. */
  #count(events: number, textBytes: number): void {
    const { textBytesMax, overdrawn } = this.#pool;
    this.#textBytes += textBytes;
    const beyondBody = Math.min(textBytes, Math.max(0, this.#textBytes - this.#bodyBytes));
    if (beyondBody > 0 && this.#textBytes > textBytesMax)
      throw new MeshError(
        'BODY_TOO_LARGE',
        `the records make over ${textBytesMax} bytes of events`,
      );
    if (overdrawn !== this) this.#grow(events * EVENT_OVERHEAD_BYTES + COPIES * beyondBody);
  }

  #mayGoOn(): boolean {
    const pool = this.#pool;
    return pool.memory.mayGrow(this.share) || (pool.overdrawn ??= this) === this;
  }

  #grow(bytes: number): void {
    this.#bytes += bytes;
    this.#pool.memory.add(this.share, bytes);
  }
}
