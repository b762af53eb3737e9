import type { DeliveriesHead } from '../connection.js';

/** How much work a consumer holds: enough for an ack's round trip, and little for its group to miss. */
const READ_AHEAD_MS = 250;
/** Under `fairBy`, what it holds is in front of the others' events. So it is less, in time and number. */
const FAIR_READ_AHEAD_MS = 20;
const FAIR_EVENTS_PER_HANDLER = 4;
/** A few quick events prove little, so the window grows in steps. */
const GROWTH_MAX = 4;
/** The part of a window that the server gives only to keys with no event open. */
const HEADROOM_SHARE = 1 / 16;
/** The highest `maxInFlight`. The server caps the window at the subscription's own. */
const WINDOW_MAX = 100_000;

/** What a subscription's options mean for reading ahead. */
export type Flow = Pick<DeliveriesHead, 'limited' | 'fair'>;

/** Sizes the window by how many events the handlers finish while they have work. */
export class ReadAheadWindow {
  readonly #concurrency: number;
  readonly #mayReadAhead: boolean;
  #readsAhead: boolean;
  #isFair = false;
  #window: number;
  #running = 0;
  #handled = 0;
  #busyMs = 0;
  #countedToMs = 0;

  constructor(concurrency: number, readsAhead = true) {
    this.#concurrency = concurrency;
    this.#mayReadAhead = this.#readsAhead = readsAhead;
    this.#window = Math.min(concurrency, WINDOW_MAX);
  }

  get window(): number {
    return this.#window;
  }

  /** A limit counts an event from when it is sent, so under one, an event must start as it arrives. */
  follow({ limited = false, fair = false }: Flow): void {
    const readsAhead = this.#mayReadAhead && !limited;
    if (readsAhead === this.#readsAhead && fair === this.#isFair) return;
    this.#readsAhead = readsAhead;
    this.#isFair = fair;
    this.#window = Math.min(this.#concurrency, WINDOW_MAX);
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

    const doneIn = (ms: number) => Math.ceil((this.#handled * ms) / Math.max(1, this.#busyMs));
    const ahead = this.#isFair
      ? Math.min(doneIn(FAIR_READ_AHEAD_MS), this.#concurrency * FAIR_EVENTS_PER_HANDLER)
      : doneIn(READ_AHEAD_MS);
    this.#window = Math.min(this.#concurrency + ahead, this.#window * GROWTH_MAX, WINDOW_MAX);
    this.#handled = this.#busyMs = 0;
  }
}
