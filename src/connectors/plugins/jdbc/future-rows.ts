import { hash } from 'node:crypto';
import { valueOf } from './rising-column.js';
import type { PageRow } from './table.js';

/** They are stored in the position. Further ones wait for their time. */
export const FUTURE_ROWS_MAX = 200;

const nameOf = ({ sortKey }: PageRow) =>
  hash('sha256', JSON.stringify(sortKey), 'base64').slice(0, 16);
const timeOf = ({ sortKey }: PageRow) => valueOf('instant', sortKey[0] ?? '');

/** Rows dated in the future that have been published. The position stays behind them. */
export class FutureRows {
  readonly #times: Map<string, bigint>;

  constructor(stored: Readonly<Record<string, string>> = {}) {
    this.#times = new Map(Object.entries(stored).map(([name, time]) => [name, BigInt(time)]));
  }

  get hasRoom(): boolean {
    return this.#times.size < FUTURE_ROWS_MAX;
  }

  has(row: PageRow): boolean {
    return this.#times.size > 0 && this.#times.has(nameOf(row));
  }

  /** Notes the rows that are new, as far as there is room, and gives those. */
  admit(rows: readonly PageRow[]): PageRow[] {
    const fresh = rows.filter((row) => !this.has(row)).slice(0, FUTURE_ROWS_MAX - this.#times.size);
    for (const row of fresh) this.#times.set(nameOf(row), timeOf(row));
    return fresh;
  }

  /** Takes the first rows after a time, and forgets those that have left that stretch. */
  retain(after: bigint, rows: readonly PageRow[]): void {
    const names = new Set(rows.map(nameOf));
    const last = rows[FUTURE_ROWS_MAX];
    for (const [name, time] of this.#times) {
      if (time > after && !names.has(name) && (!last || time < timeOf(last)))
        this.#times.delete(name);
    }
  }

  forgetBefore(passed: bigint): void {
    for (const [name, time] of this.#times) if (time < passed) this.#times.delete(name);
  }

  get stored(): Record<string, string> {
    return Object.fromEntries(Array.from(this.#times, ([name, time]) => [name, String(time)]));
  }
}
