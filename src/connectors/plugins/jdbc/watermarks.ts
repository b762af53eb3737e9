import type { Writer } from './table.js';

/** While a long transaction holds them all back, further samples take the place of the last. */
const SAMPLES_MAX = 100;

interface Waiting<Sample> {
  readonly sample: Sample;
  /** When the open transactions may first be listed for it. */
  readonly dueMs: number;
  listedAtMs?: number;
  writers: readonly Writer[];
}

/**
 * Holds each sample of a column's highest values until no lower value can be committed any more.
 * Whoever has such a value took it before the sample, and so is among the transactions that are open
 * when they are next listed. Times are those of a steady clock.
 */
export class Horizon<Sample> {
  readonly #waiting: Waiting<Sample>[] = [];

  get latest(): Sample | undefined {
    return this.#waiting.at(-1)?.sample;
  }

  /** Whom the oldest sample waits for. */
  get holder(): Writer | undefined {
    return this.#waiting[0]?.writers[0];
  }

  add(sample: Sample, dueMs: number): void {
    // One that is not due yet stays, or with short polls and a long wait none might ever be.
    if (this.#waiting.length >= SAMPLES_MAX) {
      if (this.#waiting.at(-1)?.listedAtMs === undefined) return;
      this.#waiting.pop();
    }
    this.#waiting.push({ sample, dueMs, writers: [] });
  }

  isDue(nowMs: number): boolean {
    return (this.#waiting[0]?.dueMs ?? Infinity) <= nowMs;
  }

  clear(): void {
    this.#waiting.length = 0;
  }

  /** Takes a list that was asked for at that time. Gives up the samples that are final, oldest first. */
  release(open: readonly Writer[], askedAtMs: number): Sample[] {
    const openIds = new Set(open.map(({ id }) => id));
    for (const waiting of this.#waiting) {
      if (waiting.dueMs > askedAtMs) break;
      const { listedAtMs, writers } = waiting;
      const ids = new Set(writers.map(({ id }) => id));
      // A transaction that is prepared goes on under another name.
      const mayBePrepared = writers.some(({ id, isPrepared }) => !isPrepared && !openIds.has(id));
      waiting.listedAtMs ??= askedAtMs;
      waiting.writers = open.filter(
        ({ id, isPrepared, ageMs }) =>
          listedAtMs === undefined ||
          ids.has(id) ||
          (isPrepared ? mayBePrepared : askedAtMs - (ageMs ?? -Infinity) <= listedAtMs),
      );
    }
    const held = this.#waiting.findIndex(
      ({ listedAtMs, writers }) => listedAtMs === undefined || writers.length > 0,
    );
    return this.#waiting.splice(0, held === -1 ? Infinity : held).map(({ sample }) => sample);
  }
}
