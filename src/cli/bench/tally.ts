import { deferred, settlesWithin } from '../../lib/async.js';
import { systemClock } from '../../lib/clock.js';

/** How long receipts may pause, once all is published, before the rest count as missing. */
const STALL_MS_MAX = 30_000;

/** Records which deliveries, numbered from 0, have been received. */
export class Tally {
  received = 0;
  #isReceived = new Uint8Array(1024);
  readonly #isComplete = deferred();
  #expected = Infinity;

  /** Returns whether this is the delivery's first receipt. */
  add(serial: number): boolean {
    if (serial >= this.#isReceived.length) {
      const larger = new Uint8Array(2 * serial);
      larger.set(this.#isReceived);
      this.#isReceived = larger;
    }
    if (this.#isReceived[serial] !== 0) return false;
    this.#isReceived[serial] = 1;
    if (++this.received >= this.#expected) this.#isComplete.resolve();
    return true;
  }

  /** Resolves once the first so many have all been received. */
  async complete(expected: number, stallMsMax = STALL_MS_MAX): Promise<void> {
    this.#expected = expected;
    for (let before = -1; before < this.received && this.received < expected;) {
      before = this.received;
      await settlesWithin(systemClock, stallMsMax, this.#isComplete.promise);
    }
    const gap = this.#isReceived.indexOf(0);
    const firstMissing = gap < 0 ? this.#isReceived.length : gap;
    if (firstMissing < expected)
      throw new Error(`delivery ${firstMissing} of ${expected} is missing`);
  }
}
