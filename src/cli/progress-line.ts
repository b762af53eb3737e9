import { notice } from './terminal.js';

const { isTTY } = process.stderr;
const CLEAR_LINE = '\r\x1b[K';

/** Says how far a command is, on standard error: in place on a terminal, else in a line now and then. */
export class ProgressLine {
  readonly #intervalMs: number;
  #shownAtMs = -Infinity;

  constructor(lineIntervalMs: number) {
    this.#intervalMs = isTTY ? 100 : lineIntervalMs;
  }

  show(describe: () => string): void {
    if (performance.now() - this.#shownAtMs < this.#intervalMs) return;
    this.#shownAtMs = performance.now();
    if (isTTY) process.stderr.write(CLEAR_LINE + describe());
    else notice(describe());
  }

  /** Makes room for another message. */
  clear(): void {
    if (isTTY && this.#shownAtMs > -Infinity) process.stderr.write(CLEAR_LINE);
  }
}
