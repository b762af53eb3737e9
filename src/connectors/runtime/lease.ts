import { Condition } from '../../lib/async.js';
import { systemClock as clock, toWallMs } from '../../lib/clock.js';

/**
 * For how long the mesh has confirmed that this run is the latest. A worker that wakes from a pause
 * must ask again before it goes on, since another system cannot be told to refuse its writes.
 */
export class Lease {
  readonly #renewed = new Condition(clock);
  #untilMs = 0;
  /** The steady clock stands still while the machine is suspended, and the mesh's does not. */
  #untilWallMs = 0;

  renew(untilMs: number): void {
    this.#untilMs = untilMs;
    this.#untilWallMs = toWallMs(clock, untilMs);
    this.#renewed.notify();
  }

  /** Rejects once the signal has aborted. */
  async held(signal: AbortSignal): Promise<void> {
    while (!signal.aborted && (clock.now() >= this.#untilMs || clock.wallMs() >= this.#untilWallMs))
      await this.#renewed.wait(Infinity, signal);
    signal.throwIfAborted();
  }
}
