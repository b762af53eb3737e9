import type { OpenTransaction } from './table.js';

/** While a long transaction blocks them all, each new watermark replaces the last. */
const PENDING_MAX = 100;

/** The rising column's highest values at one time: in the table, and in each gap that has rows. */
export interface Watermark {
  readonly upTo: string | undefined;
  readonly inGaps: readonly string[];
}

interface PendingWatermark {
  readonly watermark: Watermark;
  /** When the open transactions may first be listed for it. */
  readonly dueMs: number;
  listedAtMs?: number;
  blockers: readonly OpenTransaction[];
}

/**
 * Holds each watermark until no lower value can be committed any more. A transaction with such a
 * value took it before the watermark, and so is among those that are open when they are next listed.
 * Times are those of a steady clock.
 */
export class PendingWatermarks {
  readonly #pending: PendingWatermark[] = [];

  get latest(): Watermark | undefined {
    return this.#pending.at(-1)?.watermark;
  }

  /** A transaction that the oldest watermark waits for. */
  get blocker(): OpenTransaction | undefined {
    return this.#pending[0]?.blockers[0];
  }

  add(watermark: Watermark, dueMs: number): void {
    // One that is not due yet stays. Otherwise, with short polls and a long wait, none would become due.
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

  /** Takes the transactions that were open at that time. Returns the unblocked watermarks, oldest first. */
  release(open: readonly OpenTransaction[], askedAtMs: number): Watermark[] {
    const openIds = new Set(open.map(({ id }) => id));
    for (const pending of this.#pending) {
      if (pending.dueMs > askedAtMs) break;
      const { listedAtMs, blockers } = pending;
      const ids = new Set(blockers.map(({ id }) => id));
      // A blocker that is gone may have been prepared, and then goes on under another id.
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
