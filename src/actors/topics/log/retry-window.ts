import type { Digest } from '../../../model/event/index.js';
import type { Limits } from '../../../model/limits.js';

/** Digests and their offsets, in flat arrays of numbers that the garbage collector need not walk. */
class Generation {
  readonly startedAtMs: number;
  newestMs: number;
  readonly #slots = new Map<number, number>();
  readonly #secondHalves: number[] = [];
  readonly #offsets: number[] = [];

  constructor(startedAtMs: number) {
    this.startedAtMs = this.newestMs = startedAtMs;
  }

  get size(): number {
    return this.#offsets.length;
  }

  find([first, second]: Digest): number | undefined {
    const slot = this.#slots.get(first);
    return slot !== undefined && this.#secondHalves[slot] === second
      ? this.#offsets[slot]
      : undefined;
  }

  add([first, second]: Digest, offset: number, nowMs: number): void {
    this.newestMs = Math.max(this.newestMs, nowMs);
    this.#slots.set(first, this.size);
    this.#secondHalves.push(second);
    this.#offsets.push(offset);
  }
}

/**
 * Knows the events that a log took in lately, so that a retry is stored only once. It forgets a
 * whole generation at a time, and so remembers between one and two windows' worth.
 */
export class RetryWindow {
  readonly #limits: Pick<Limits, 'retryWindowMs' | 'retryEvents'>;
  #current: Generation | undefined;
  #previous: Generation | undefined;

  constructor(limits: Pick<Limits, 'retryWindowMs' | 'retryEvents'>) {
    this.#limits = limits;
  }

  /** The offset of the event's first copy. */
  find(digest: Digest): number | undefined {
    return this.#current?.find(digest) ?? this.#previous?.find(digest);
  }

  add(digest: Digest, offset: number, nowMs: number): void {
    const { retryEvents, retryWindowMs } = this.#limits;
    const current = this.#current;
    if (!current || current.size >= retryEvents || nowMs - current.startedAtMs > retryWindowMs) {
      this.#previous = current;
      this.#current = new Generation(nowMs);
    }
    this.#current?.add(digest, offset, nowMs);
  }

  /** Without this, a log that has gone quiet would remember its last events for ever. */
  forgetOld(nowMs: number): void {
    const oldestMs = nowMs - this.#limits.retryWindowMs;
    if (this.#previous && this.#previous.newestMs < oldestMs) this.#previous = undefined;
    if (this.#current && this.#current.newestMs < oldestMs) this.#current = undefined;
  }
}
