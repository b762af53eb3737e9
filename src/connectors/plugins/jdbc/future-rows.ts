import { hash } from 'node:crypto';
import { valueOf } from './rising-column.js';
import type { PageRow } from './table.js';

/** They are stored in the position. Further ones wait for their time. */
export const FUTURE_ROWS_MAX = 200;

const idOf = ({ sortKey }: PageRow) =>
  hash('sha256', JSON.stringify(sortKey), 'base64').slice(0, 16);
const timeOf = ({ sortKey }: PageRow) => valueOf('instant', sortKey[0] ?? '');

/** Rows dated in the future that have been published. The position stays behind them. */
export class FutureRows {
  readonly #times: Map<string, bigint>;

  constructor(stored: Readonly<Record<string, string>> = {}) {
    this.#times = new Map(Object.entries(stored).map(([id, time]) => [id, BigInt(time)]));
  }

  get hasRoom(): boolean {
    return this.#times.size < FUTURE_ROWS_MAX;
  }

  has(row: PageRow): boolean {
    return this.#times.size > 0 && this.#times.has(idOf(row));
  }

  /** Notes and returns the rows that are new, as many as there is room for. */
  admit(rows: readonly PageRow[]): PageRow[] {
    const fresh = rows.filter((row) => !this.has(row)).slice(0, FUTURE_ROWS_MAX - this.#times.size);
    for (const row of fresh) this.#times.set(idOf(row), timeOf(row));
    return fresh;
  }

  /** Takes the table's first rows after a time, and forgets noted rows that are missing among them. */
  retain(after: bigint, rows: readonly PageRow[]): void {
    const ids = new Set(rows.map(idOf));
    const last = rows[FUTURE_ROWS_MAX];
    for (const [id, time] of this.#times) {
      if (time > after && !ids.has(id) && (!last || time < timeOf(last))) this.#times.delete(id);
    }
  }

  forgetBefore(passed: bigint): void {
    for (const [id, time] of this.#times) if (time < passed) this.#times.delete(id);
  }

  get stored(): Record<string, string> {
    return Object.fromEntries(Array.from(this.#times, ([id, time]) => [id, String(time)]));
  }
}
