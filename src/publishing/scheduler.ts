import type { Clock } from '../lib/clock.js';
import { entryOf } from '../lib/collections.js';

/** After this much work, the thread reads its sockets and its workers' answers again. */
const QUANTUM_MS = 10;
/** Longer work could not be sliced. As long a pause follows, in which other requests can finish. */
const LONG_WORK_MS = 50;

/** Shares the thread between slices of parsing, round-robin by their keys, and all else. */
export class SliceScheduler {
  readonly #clock: Clock;
  /** The key whose turn is next comes first. */
  readonly #queues = new Map<unknown, (() => void)[]>();
  #spentMs = 0;
  #pauseUntilMs = 0;
  #isScheduled = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Runs the work at once, unless the quantum is used up or others are waiting. */
  run<T>(key: unknown, work: () => T): Promise<T> {
    return new Promise((resolve, reject: (error: unknown) => void) => {
      const job = () => {
        try {
          resolve(work());
        } catch (error) {
          reject(error);
        }
      };
      if (this.#spentMs < QUANTUM_MS && !this.#isScheduled) return this.#time(job);
      entryOf(this.#queues, key, () => []).push(job);
      this.#schedule();
    });
  }

  #time(job: () => void): void {
    const startMs = this.#clock.uptimeMs();
    job();
    const tookMs = this.#clock.uptimeMs() - startMs;
    this.#spentMs += tookMs;
    if (tookMs > LONG_WORK_MS) this.#pauseUntilMs = startMs + 2 * tookMs;
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    const pauseMs = this.#pauseUntilMs - this.#clock.uptimeMs();
    if (pauseMs > 0) this.#clock.after(pauseMs, this.#runQuantum);
    else setImmediate(this.#runQuantum);
  }

  readonly #runQuantum = () => {
    this.#spentMs = 0;
    for (const [key, jobs] of this.#queues) {
      if (this.#spentMs >= QUANTUM_MS) break;
      const job = jobs.shift();
      this.#queues.delete(key);
      if (jobs.length > 0) this.#queues.set(key, jobs);
      if (job) this.#time(job);
    }
    this.#isScheduled = false;
    if (this.#queues.size > 0) this.#schedule();
  };
}
