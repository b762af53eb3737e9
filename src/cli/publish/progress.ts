import { notice } from '../terminal.js';
import { counted, formatSize } from '../units.js';

/** An input that is smaller is over before anyone wonders. */
const QUIET_BYTES = 4 * 1024 * 1024;
const { isTTY } = process.stderr;
const INTERVAL_MS = isTTY ? 100 : 5000;
const CLEAR_LINE = '\r\x1b[K';

/** Counts events, and for a big input says how far it is: in place on a terminal, else in lines. */
export class Progress {
  events = 0;
  readonly #verb: string;
  readonly #total: number | undefined;
  #bytes = 0;
  #shownAtMs = -Infinity;

  constructor(verb: string, total?: number) {
    this.#verb = verb;
    this.#total = total;
  }

  add(events: number, bytes: number): void {
    this.events += events;
    this.#bytes += bytes;
    if (this.#bytes < QUIET_BYTES || Date.now() - this.#shownAtMs < INTERVAL_MS) return;
    this.#shownAtMs = Date.now();
    const share = this.#total ? `, ${Math.floor((100 * this.events) / this.#total)}%` : '';
    const text = `${this.#verb} ${counted(this.events, 'event')} so far (${formatSize(this.#bytes)}${share})`;
    if (isTTY) process.stderr.write(CLEAR_LINE + text);
    else notice(text);
  }

  /** Makes room for another message. */
  clear(): void {
    if (isTTY && this.#shownAtMs > -Infinity) process.stderr.write(CLEAR_LINE);
  }
}
