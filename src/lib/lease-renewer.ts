import { Alarm, type Clock } from './clock.js';

/** A third of the lease, so that one renewal may be late without harm. */
export const renewalIntervalMs = (leaseMs: number): number => Math.floor(leaseMs / 3);

/** Renews all of a holder's leases with one timer, at the interval of the shortest. */
export class LeaseRenewer {
  readonly #clock: Clock;
  readonly #alarm: Alarm;

  /** `renewAll` returns the length of the shortest lease, or Infinity if none is held any more. */
  constructor(clock: Clock, renewAll: () => number) {
    this.#clock = clock;
    this.#alarm = new Alarm(clock, () => this.schedule(renewAll()));
  }

  /** Call it when a lease of this length begins. */
  schedule(leaseMs: number): void {
    this.#alarm.ringBy(this.#clock.now() + renewalIntervalMs(leaseMs));
  }

  stop(): void {
    this.#alarm.clear();
  }
}
