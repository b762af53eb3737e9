/** How much work a consumer holds: enough for an ack's round trip, and little for its group to miss. */
const READ_AHEAD_MS = 250;
/** A few quick events prove little, so the window grows in steps. */
const GROWTH_MAX = 4;
/** The highest `maxInFlight`. The server caps the window at the subscription's own. */
const WINDOW_MAX = 100_000;

/** Sizes the window by how many events the handlers finish while they have work. */
export class ReadAheadWindow {
  readonly #concurrency: number;
  readonly #readsAhead: boolean;
  #window: number;
  #running = 0;
  #handled = 0;
  #busyMs = 0;
  #countedToMs = 0;

  constructor(concurrency: number, readsAhead = true) {
    this.#concurrency = concurrency;
    this.#readsAhead = readsAhead;
    this.#window = Math.min(concurrency, WINDOW_MAX);
  }

  get window(): number {
    return this.#window;
  }

  started(nowMs: number): void {
    if (this.#running++ === 0) this.#countedToMs = nowMs;
  }

  /** Returns whether the window has changed. */
  finished(nowMs: number): boolean {
    this.#running -= 1;
    if (!this.#readsAhead) return false;
    this.#handled += 1;
    this.#busyMs += Math.max(0, nowMs - this.#countedToMs);
    this.#countedToMs = nowMs;
    if (this.#handled < this.#window && this.#busyMs < READ_AHEAD_MS) return false;

    const before = this.#window;
    const ahead = Math.ceil((this.#handled * READ_AHEAD_MS) / Math.max(1, this.#busyMs));
    this.#window = Math.min(this.#concurrency + ahead, before * GROWTH_MAX, WINDOW_MAX);
    this.#handled = this.#busyMs = 0;
    return this.#window !== before;
  }
}
