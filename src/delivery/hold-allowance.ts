import { Alarm, type Clock } from '../lib/clock.js';

const HOLD_MS_MAX = 1000;
const PERIOD_MS = 10_000;

/**
 * How long a connection may hold back its other events so that last attempts go out alone. Without
 * a limit, a failing key would delay all the others for as long as the slowest of them takes.
 */
export class HoldAllowance {
  readonly #clock: Clock;
  readonly #alarm: Alarm;
  #leftMs = HOLD_MS_MAX;
  #periodEndMs = 0;
  #holdingSinceMs: number | undefined;

  constructor(clock: Clock, onSpent: () => void) {
    this.#clock = clock;
    this.#alarm = new Alarm(clock, onSpent);
  }

  get isSpent(): boolean {
    return this.#leftMs <= 0;
  }

  /** Call it before each plan, with whether there is a last attempt to hold back for. */
  update(isHolding: boolean): void {
    if (!isHolding && this.#leftMs === HOLD_MS_MAX && this.#holdingSinceMs === undefined) return;
    const nowMs = this.#clock.now();
    this.#leftMs -= nowMs - (this.#holdingSinceMs ?? nowMs);
    if (nowMs >= this.#periodEndMs) {
      this.#leftMs = HOLD_MS_MAX;
      this.#periodEndMs = nowMs + PERIOD_MS;
    }
    this.#holdingSinceMs = isHolding && !this.isSpent ? nowMs : undefined;
    if (this.#holdingSinceMs === undefined) this.#alarm.clear();
    else this.#alarm.ringBy(nowMs + this.#leftMs);
  }

  stop(): void {
    this.#alarm.clear();
  }
}
