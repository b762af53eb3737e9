import { ProgressLine } from '../progress-line.js';
import { counted, formatSize } from '../units.js';

/** A smaller input is done too quickly to need a progress line. */
const QUIET_BYTES = 4 * 1024 * 1024;
const LINE_INTERVAL_MS = 5000;

/** Counts events, and for a big input says how far it is. */
export class EventCounter {
  events = 0;
  readonly #verb: string;
  readonly #total: number | undefined;
  readonly #line = new ProgressLine(LINE_INTERVAL_MS);
  #bytes = 0;

  constructor(verb: string, total?: number) {
    this.#verb = verb;
    this.#total = total;
  }

  add(events: number, bytes: number): void {
    this.events += events;
    this.#bytes += bytes;
    if (this.#bytes < QUIET_BYTES) return;
    this.#line.show(() => {
      const share = this.#total ? `, ${Math.floor((100 * this.events) / this.#total)}%` : '';
      return `${this.#verb} ${counted(this.events, 'event')} so far (${formatSize(this.#bytes)}${share})`;
    });
  }

  clear(): void {
    this.#line.clear();
  }
}
