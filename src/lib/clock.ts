export type Cancel = () => void;

/** Time and chance. They are passed in, so that the same code can run under a seeded simulator. */
export interface Clock {
  /**
   * The steady clock, for deadlines and durations, in whole milliseconds. It starts at the time of
   * day when the process does, is the same on all its threads, and ignores the time being set. So
   * its readings mean nothing to another process.
   */
  now(): number;
  /** The time of day, in milliseconds since the epoch. It jumps when the time is set. */
  wallMs(): number;
  /** The steady clock from the start of the process, with fractions of a millisecond. */
  uptimeMs(): number;
  /** Calls back once, after the delay. */
  after(delayMs: number, callback: () => void): Cancel;
  /** A number in [0, 1), for jitter. */
  random(): number;
  /** 64 unguessable bits, in hex. */
  randomId(): string;
}

/** setTimeout fires at once when it is given more than this. */
const TIMER_MS_MAX = 2 ** 31 - 1;

/** Node gives all threads of a process the same origin. */
const { timeOrigin } = performance;

export const systemClock: Clock = {
  now: () => Math.floor(timeOrigin + performance.now()),
  wallMs: () => Date.now(),
  uptimeMs: () => performance.now(),
  after(delayMs, callback) {
    const wait = (leftMs: number): ReturnType<typeof setTimeout> =>
      leftMs > TIMER_MS_MAX
        ? setTimeout(() => (timer = wait(leftMs - TIMER_MS_MAX)), TIMER_MS_MAX)
        : setTimeout(callback, Math.max(0, leftMs));
    let timer = wait(delayMs);
    return () => clearTimeout(timer);
  },
  random: () => Math.random(),
  randomId: () =>
    Array.from(crypto.getRandomValues(new Uint32Array(2)), (word) =>
      word.toString(16).padStart(8, '0'),
    ).join(''),
};

/** What the steady clock will show at this time of day, unless the time is set meanwhile. */
export function toSteadyMs(clock: Clock, wallMs: number): number {
  return wallMs - clock.wallMs() + clock.now();
}

export function toWallMs(clock: Clock, steadyMs: number): number {
  return steadyMs - clock.now() + clock.wallMs();
}

/** No timer fires because the time is set, so whoever waits for a time of day looks this often. */
const WALL_CHECK_MS = 60_000;

/** Calls back at a time of day. Setting the time ahead brings that closer; setting it back does not put it off. */
export function byWallTime(clock: Clock, wallMs: number, callback: () => void): Cancel {
  let atMs = Infinity;
  const wait = (): Cancel => {
    atMs = Math.min(atMs, toSteadyMs(clock, wallMs));
    const leftMs = atMs - clock.now();
    return leftMs > WALL_CHECK_MS
      ? clock.after(WALL_CHECK_MS, () => (cancel = wait()))
      : clock.after(leftMs, callback);
  };
  let cancel = wait();
  return () => cancel();
}

/** Resolves after the delay, or as soon as the signal aborts. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const finish = () => {
      cancel();
      signal?.removeEventListener('abort', finish);
      resolve();
    };
    const cancel = clock.after(delayMs, finish);
    signal?.addEventListener('abort', finish);
  });
}

/** One timer that can be moved. */
export class Alarm {
  readonly #clock: Clock;
  readonly #ring: () => void;
  #atMs = Infinity;
  #cancel: Cancel | undefined;

  constructor(clock: Clock, ring: () => void) {
    this.#clock = clock;
    this.#ring = ring;
  }

  /** Rings at the given time, unless it is already set to ring sooner. */
  ringBy(atMs: number): void {
    if (atMs >= this.#atMs) return;
    this.clear();
    this.#atMs = atMs;
    this.#cancel = this.#clock.after(atMs - this.#clock.now(), () => {
      this.#atMs = Infinity;
      this.#ring();
    });
  }

  clear(): void {
    this.#cancel?.();
    this.#atMs = Infinity;
  }
}

/** The wait after so many failures in a row: `firstMs`, doubling up to `maxMs`. */
export function backoffMs(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(maxMs, firstMs * 2 ** Math.min(failures - 1, 40));
}
