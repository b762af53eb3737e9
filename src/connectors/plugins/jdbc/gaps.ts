import { isIn, type ValueRange } from './rising-column.js';

/** Gaps are stored in the position, and one query covers them all. */
const NEWEST_MAX = 192;
/** A row far above the others leaves a wide gap, in which all later rows then arrive. */
const WIDEST_MAX = 64;

const widthOf = ([low, high]: ValueRange) => high - low;

/**
 * Values below the position at which no row was seen. A row can still come there if its writer chose
 * the value outside its transaction, of which the database knows nothing.
 */
export class Gaps {
  /** The latest last. */
  #ranges: ValueRange[];

  constructor(stored: readonly string[] = []) {
    this.#ranges = stored.map((text) => {
      const [low = 0n, width = 0n] = text.split('+').map(BigInt);
      return [low, low + width];
    });
  }

  get ranges(): readonly ValueRange[] {
    return this.#ranges;
  }

  around(value: bigint): ValueRange | undefined {
    // From the end, where a gap that was just split is.
    return this.#ranges.findLast((gap) => isIn(gap, value));
  }

  add(low: bigint, high: bigint): void {
    if (high - low > 1n) this.#ranges.push([low, high]);
  }

  /** All rows with this value have been read. */
  fill(value: bigint): void {
    const gap = this.around(value);
    if (!gap) return;
    this.#ranges.splice(this.#ranges.lastIndexOf(gap), 1);
    this.add(gap[0], value);
    this.add(value, gap[1]);
  }

  /** For a position that goes back to this value. */
  cutAt(value: bigint): void {
    for (const [low, high] of this.#ranges.splice(0))
      this.add(low, high > value ? value + 1n : high);
  }

  /** Forgets all but the newest and the widest, and gives those in their stored form. */
  trim(): string[] {
    const older = this.#ranges.splice(0, Math.max(0, this.#ranges.length - NEWEST_MAX));
    const widest = older.sort((a, b) => Number(widthOf(b) - widthOf(a))).slice(0, WIDEST_MAX);
    this.#ranges = [...widest, ...this.#ranges];
    return this.#ranges.map((range) => `${range[0]}+${widthOf(range)}`);
  }
}
