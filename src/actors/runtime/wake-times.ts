import { type Clock, toSteadyMs, toWallMs } from '../../lib/clock.js';
import type { Wake } from '../../storage/ports/index.js';

/** A wake that is at most this far ahead is kept by the steady clock. A new owner starts all those. */
const NEAR_MS = 10 * 60_000;
/** A smaller step back is not worth starting every actor that has a far wake. */
const SET_BACK_MS_MIN = 60_000;
/** An entry from here on (September 2001) is a time of day. */
const WALL_FROM = 1e12;
/** How far apart the near entries of two epochs are. */
const EPOCH_STRIDE = 1e9;
/** A time that was converted between the two clocks wavers by this much, which is worth no write. */
const WAVER_MS = 2;

/**
 * Converts between times on the steady clock and the entries of one shard's wake index, which
 * later owners read by other clocks.
 *
 * A near wake, such as the end of a lease or a back-off, must not depend on the time of day. Its
 * entry is the steady time, moved into a range that belongs to this epoch. To any other epoch it is
 * due at once, so a new owner starts that actor, which then enters its own time.
 *
 * A far wake, such as retention's, is a time of day, so that a new owner need not start every actor.
 * If the time is set back, those entries are late, and their actors are started to enter new ones.
 */
export class WakeTimes {
  readonly #clock: Clock;
  readonly #shift: number;
  /** The most that the time of day has been ahead of the steady clock, since far entries were renewed. */
  #leadMsMax: number;

  constructor(clock: Clock, epoch: number) {
    this.#clock = clock;
    this.#shift = (epoch % (WALL_FROM / EPOCH_STRIDE)) * EPOCH_STRIDE;
    this.#leadMsMax = this.#leadMs;
  }

  toEntry(atMs: number): number {
    if (atMs === Infinity) return Infinity;
    const nowMs = this.#clock.now();
    if (atMs <= nowMs) return 0;
    if (atMs <= nowMs + NEAR_MS) return this.#near(atMs);
    const wallMs = toWallMs(this.#clock, atMs);
    this.#leadMsMax = Math.max(this.#leadMsMax, wallMs - atMs);
    // Until the machine's clock has been set, a far wake is reached in near steps.
    return wallMs >= WALL_FROM ? wallMs : this.#near(nowMs + NEAR_MS);
  }

  dueAtMs(entry: number): number {
    if (entry === 0 || entry === Infinity) return entry;
    if (this.isFar(entry)) return toSteadyMs(this.#clock, entry);
    const nowMs = this.#clock.now();
    const leftMs = entry - this.#near(nowMs);
    return leftMs > NEAR_MS ? nowMs : nowMs + leftMs;
  }

  isFar(entry: number): boolean {
    return entry >= WALL_FROM;
  }

  /** Whether the time of day has been set back. It says so once for each step. */
  takeSetBack(): boolean {
    const leadMs = this.#leadMs;
    const isSetBack = this.#leadMsMax - leadMs >= SET_BACK_MS_MIN;
    if (isSetBack || leadMs > this.#leadMsMax) this.#leadMsMax = leadMs;
    return isSetBack;
  }

  isLate(entry: number, atMs: number): boolean {
    return atMs + WAVER_MS < this.dueAtMs(entry);
  }

  /** The entry for this time: the given one, if it is as good. */
  moved(entry: number, atMs: number): number {
    const exact = this.toEntry(atMs);
    return Math.abs(exact - entry) <= WAVER_MS ? entry : exact;
  }

  /** Where entries that are due may follow on one that is not. */
  skipFrom({ atMs: entry }: Wake): Wake | undefined {
    if (this.isFar(entry)) return undefined;
    const end = Math.min(WALL_FROM, this.#near(this.#clock.now()) + NEAR_MS + 1);
    return { atMs: Math.max(entry + 1, end), actor: '' };
  }

  get #leadMs(): number {
    return this.#clock.wallMs() - this.#clock.now();
  }

  #near(atMs: number): number {
    return (atMs + this.#shift) % WALL_FROM;
  }
}
