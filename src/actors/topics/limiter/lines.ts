import { entryOf } from '../../../lib/collections.js';

/** A partition that comes back later than this after it was due has lost its place. */
export const GRACE_MS = 100;
const SWEEP_INTERVAL_MS = 10_000;
/** Bounds its memory. Past it, other values have no line, and go to whoever comes first. */
const LINES_MAX = 50_000;

/**
 * For each value of a limit, the partitions that it has refused, in the order in which they are to
 * be served. Without it the quickest would take all. It is only in memory.
 */
export class Lines<Partition> {
  /** With the time at which each loses its place. */
  readonly #lines = new Map<string, Map<Partition, number>>();
  #sweepAtMs = 0;

  /** How many are ahead of the partition, which need not be in the line. */
  aheadOf(partition: Partition, value: string, nowMs: number): number {
    let ahead = 0;
    for (const [other, untilMs] of this.#lines.get(value) ?? []) {
      if (other === partition) break;
      if (untilMs < nowMs) this.leave(other, value);
      else ahead += 1;
    }
    return ahead;
  }

  /** One that is in the line keeps its place. */
  join(partition: Partition, value: string, dueAtMs: number): void {
    if (this.#lines.size >= LINES_MAX && !this.#lines.has(value)) return;
    entryOf(this.#lines, value, () => new Map()).set(partition, dueAtMs + GRACE_MS);
  }

  leave(partition: Partition, value: string): void {
    const line = this.#lines.get(value);
    if (line?.delete(partition) && line.size === 0) this.#lines.delete(value);
  }

  /** The first so many, which are due now. */
  call(value: string, count: number, nowMs: number): Partition[] {
    const called: Partition[] = [];
    const line = this.#lines.get(value);
    for (const [partition, untilMs] of line ?? []) {
      if (called.length >= count) break;
      if (untilMs < nowMs) continue;
      line?.set(partition, Math.min(untilMs, nowMs + GRACE_MS));
      called.push(partition);
    }
    return called;
  }

  /** Forgets the places that have been lost, now and then. */
  sweep(nowMs: number): void {
    if (nowMs < this.#sweepAtMs) return;
    for (const [value, line] of this.#lines)
      for (const [partition, untilMs] of line) if (untilMs < nowMs) this.leave(partition, value);
    this.#sweepAtMs = nowMs + SWEEP_INTERVAL_MS;
  }
}
