import { type Cancel, type Clock, systemClock } from '../lib/clock.js';
import { Heap } from '../lib/heap.js';

/** The time of a test mesh: the real time plus a lead, in memory that all its threads share. */
export class TestTime {
  /** The lead at the start, and how far the time has been moved since. */
  readonly #parts: BigInt64Array;

  constructor(shared: SharedArrayBuffer) {
    this.#parts = new BigInt64Array(shared);
  }

  static share(startAtMs: number): SharedArrayBuffer {
    const shared = new SharedArrayBuffer(2 * BigInt64Array.BYTES_PER_ELEMENT);
    new BigInt64Array(shared)[0] = BigInt(startAtMs - systemClock.now());
    return shared;
  }

  get movedMs(): number {
    return Number(Atomics.load(this.#parts, 1));
  }

  now(): number {
    return systemClock.now() + Number(this.#parts[0]) + this.movedMs;
  }

  moveTo(atMs: number): void {
    Atomics.add(this.#parts, 1, BigInt(Math.max(0, Math.ceil(atMs - this.now()))));
  }
}

/** A worker's timers. Each fires when its time comes, whether by waiting or by a move of the time. */
export class Timers {
  readonly #time: TestTime;
  readonly #all = new Heap<() => void>();
  /** Those at which a move must stop, each with the actor that set it, if that is known. */
  readonly #stops = new Set<{ readonly atMs: number; readonly actor: string | undefined }>();
  #cancelWait: Cancel | undefined;
  #waitsUntilMs = Infinity;
  fired = 0;

  constructor(time: TestTime) {
    this.#time = time;
  }

  get isDue(): boolean {
    return this.#all.firstPriority <= this.#time.now();
  }

  /** With `stop`, a move of the time stops at each of this clock's timers. It passes over the others. */
  clock(stop?: { readonly actor?: string }): Clock {
    const now = () => this.#time.now();
    return {
      ...systemClock,
      now,
      wallMs: now,
      uptimeMs: () => systemClock.uptimeMs() + this.#time.movedMs,
      after: (delayMs, callback) => {
        const timer = { atMs: now() + Math.max(0, delayMs), actor: stop?.actor };
        if (stop) this.#stops.add(timer);
        const entry = this.#all.add(() => {
          cancel();
          callback();
        }, timer.atMs);
        const cancel = () => {
          this.#stops.delete(timer);
          entry.remove();
        };
        if (timer.atMs < this.#waitsUntilMs) this.#wait();
        return cancel;
      },
    };
  }

  nextStopMs(passedOver: ReadonlySet<string | undefined>): number {
    let nextMs = Infinity;
    for (const { atMs, actor } of this.#stops)
      if (!passedOver.has(actor)) nextMs = Math.min(nextMs, atMs);
    return nextMs;
  }

  moveTo(atMs: number): void {
    this.#time.moveTo(atMs);
    this.#fire();
  }

  #wait(): void {
    this.#cancelWait?.();
    this.#waitsUntilMs = this.#all.firstPriority;
    this.#cancelWait = systemClock.after(this.#waitsUntilMs - this.#time.now(), this.#fire);
  }

  /** A timer that these set for at once waits for the next pass, as a real one does. */
  readonly #fire = (): void => {
    for (let left = this.#all.size; left > 0 && this.isDue; left--) {
      this.fired += 1;
      this.#all.first?.();
    }
    this.#wait();
  };
}
