/** How much work a consumer holds: enough for an ack's round trip, and little for its group to miss. */
const READ_AHEAD_MS = 250;
/** A few quick events prove little, so the window grows in steps. */
const GROWTH_MAX = 4;
/** The part of a window that the server gives only to keys with no event open. */
const HEADROOM_SHARE = 1 / 16;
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

  /**
   * The window for a consumer that holds so many events. If those wait behind slow keys while
   * handlers are idle, it adds the places that the server keeps for other keys, and no more.
   */
  windowWith(held: number): number {
    if (!this.#readsAhead || this.#running >= this.#concurrency) return this.#window;
    const withHeadroom = held + Math.max(1, Math.floor(held * HEADROOM_SHARE));
    return Math.min(Math.max(this.#window, withHeadroom), WINDOW_MAX);
  }

  started(nowMs: number): void {
    if (this.#running++ === 0) this.#countedToMs = nowMs;
  }

  finished(nowMs: number): void {
    this.#running -= 1;
    if (!this.#readsAhead) return;
    this.#handled += 1;
    this.#busyMs += Math.max(0, nowMs - this.#countedToMs);
    this.#countedToMs = nowMs;
    if (this.#handled < this.#window && this.#busyMs < READ_AHEAD_MS) return;

    const ahead = Math.ceil((this.#handled * READ_AHEAD_MS) / Math.max(1, this.#busyMs));
    this.#window = Math.min(this.#concurrency + ahead, this.#window * GROWTH_MAX, WINDOW_MAX);
    this.#handled = this.#busyMs = 0;
  }
}
