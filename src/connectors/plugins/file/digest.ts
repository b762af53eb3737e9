import { createHash, type Hash } from 'node:crypto';
import type { BigIntStats } from 'node:fs';
import { systemClock as clock } from '../../../lib/clock.js';
import { type FileBytes, slicesOf } from './bytes.js';

/** The most that one poll of a file compares, so that new rows do not wait long behind it. */
const STEP_BYTES = 64 * 1024 * 1024;
/** The pace at which a large file is compared while it keeps growing: about 1% of a core. */
const BYTES_PER_MS = 8 * 1024;
/** A second write within one tick of a file system's clock leaves the file's times as they were. */
const TICK_MS_MAX = 2000;

const shortDigestOf = (hash: Hash) => hash.copy().digest('base64url').slice(0, 22);

export const versionOf = ({ size, mtimeNs, ctimeNs }: BigIntStats) =>
  `${size} ${mtimeNs} ${ctimeNs}`;

interface Comparison {
  readonly hash: Hash;
  readonly end: number;
  readonly expected: string;
  offset: number;
}

/**
 * The digest of all that has been read of a file, and its comparison with what the file holds.
 *
 * Only reading everything again tells an append from a save that also changed an early row. Doing
 * so at each append would take quadratic time, so the comparison has a budget of bytes, which
 * grows with what is read and with time. A small file never uses it up.
 */
export class ReadDigest {
  readonly start: number;
  end: number;
  readonly #bytes: FileBytes;
  readonly #hash = createHash('sha256');
  #budget = STEP_BYTES;
  #budgetedAtMs = clock.now();
  #seen: BigIntStats;
  #isDue = false;
  #recheckAtMs = Infinity;
  #comparison: Comparison | undefined;

  constructor(bytes: FileBytes, start: number, stats: BigIntStats) {
    this.#bytes = bytes;
    this.start = this.end = start;
    this.#seen = stats;
    this.#planRecheck();
  }

  get value(): string {
    return shortDigestOf(this.#hash);
  }

  add(bytes: Buffer): void {
    this.#hash.update(bytes);
    this.end += bytes.length;
    this.#budget += bytes.length;
  }

  /** False once it has found that what was read has changed. `isLast`: compare all that is due. */
  async isIntact(stats: BigIntStats, isLast: boolean): Promise<boolean> {
    const nowMs = clock.now();
    const length = this.end - this.start;
    const earned = (nowMs - this.#budgetedAtMs) * BYTES_PER_MS;
    this.#budget = Math.min(this.#budget + earned, STEP_BYTES + length);
    this.#budgetedAtMs = nowMs;

    // A write that added nothing is no append, so it may overdraw the budget.
    const isOverwritten = stats.mtimeNs !== this.#seen.mtimeNs && stats.size <= this.#seen.size;
    const isUrgent = isLast || (isOverwritten && this.#budget >= 0);
    this.#isDue ||= versionOf(stats) !== versionOf(this.#seen) || nowMs >= this.#recheckAtMs;
    this.#seen = stats;
    if (this.#isDue && (isUrgent || !this.#comparison)) {
      const { start: offset, end, value: expected } = this;
      this.#comparison = { hash: createHash('sha256'), offset, end, expected };
      this.#isDue = false;
      this.#planRecheck();
    }
    return this.#compare(isUrgent ? Infinity : Math.min(STEP_BYTES, Math.floor(this.#budget)));
  }

  async #compare(bytesMax: number): Promise<boolean> {
    const comparison = this.#comparison;
    if (!comparison || bytesMax <= 0) return true;
    const to = Math.min(comparison.end, comparison.offset + bytesMax);
    for await (const slice of slicesOf(this.#bytes, comparison.offset, to))
      comparison.hash.update(slice);
    this.#budget -= to - comparison.offset;
    comparison.offset = to;
    if (to < comparison.end) return true;
    this.#comparison = undefined;
    return shortDigestOf(comparison.hash) === comparison.expected;
  }

  #planRecheck(): void {
    const isFresh = Math.abs(clock.wallMs() - Number(this.#seen.ctimeMs)) < TICK_MS_MAX;
    this.#recheckAtMs = isFresh ? clock.now() + TICK_MS_MAX : Infinity;
  }
}
