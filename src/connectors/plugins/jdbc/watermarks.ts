import type { OpenTransaction } from './table.js';

/** While a long transaction holds them all back, further samples take the place of the last. */
const PENDING_MAX = 100;

interface Pending<Watermark> {
  readonly watermark: Watermark;
  /** When the open transactions may first be listed for it. */
  readonly dueMs: number;
  listedAtMs?: number;
  blockers: readonly OpenTransaction[];
}

/**
 * Holds each sample of a column's highest values until no lower value can be committed any more.
 * Whoever has such a value took it before the sample, and so is among the transactions that are open
 * when they are next listed. Times are those of a steady clock.
 */
export class PendingWatermarks<Watermark> {
  readonly #pending: Pending<Watermark>[] = [];

  get latest(): Watermark | undefined {
    return this.#pending.at(-1)?.watermark;
  }

  /** Whom the oldest sample waits for. */
  get blocker(): OpenTransaction | undefined {
    return this.#pending[0]?.blockers[0];
  }

  add(watermark: Watermark, dueMs: number): void {
    // One that is not due yet stays, or with short polls and a long wait none might ever be.
    if (this.#pending.length >= PENDING_MAX) {
      if (this.#pending.at(-1)?.listedAtMs === undefined) return;
      this.#pending.pop();
    }
    this.#pending.push({ watermark, dueMs, blockers: [] });
  }

  isDue(nowMs: number): boolean {
    return (this.#pending[0]?.dueMs ?? Infinity) <= nowMs;
  }

  clear(): void {
    this.#pending.length = 0;
  }

  /** Takes a list that was asked for at that time. Gives up the samples that are final, oldest first. */
  release(open: readonly OpenTransaction[], askedAtMs: number): Watermark[] {
    const openIds = new Set(open.map(({ id }) => id));
    for (const pending of this.#pending) {
      if (pending.dueMs > askedAtMs) break;
      const { listedAtMs, blockers } = pending;
      const ids = new Set(blockers.map(({ id }) => id));
      // A transaction that is prepared goes on under another name.
      const mayBePrepared = blockers.some(({ id, isPrepared }) => !isPrepared && !openIds.has(id));
      pending.listedAtMs ??= askedAtMs;
      pending.blockers = open.filter(
        ({ id, isPrepared, ageMs }) =>
          listedAtMs === undefined ||
          ids.has(id) ||
          (isPrepared ? mayBePrepared : askedAtMs - (ageMs ?? -Infinity) <= listedAtMs),
      );
    }
    const held = this.#pending.findIndex(
      ({ listedAtMs, blockers }) => listedAtMs === undefined || blockers.length > 0,
    );
    return this.#pending.splice(0, held === -1 ? Infinity : held).map(({ watermark }) => watermark);
  }
}
