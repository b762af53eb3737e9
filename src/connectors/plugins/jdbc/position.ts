import { BadSetting } from '../../index.js';
import { FutureRows } from './future-rows.js';
import { Gaps } from './gaps.js';
import { amountOf, floorOf, markOfAmount, type Scale } from './rising-column.js';
import type { Marks, PageRow } from './table.js';

interface Stored {
  /** The names of the columns that `after` has values of. */
  readonly order: readonly string[];
  readonly after?: Marks;
  readonly gaps?: readonly string[];
  readonly future?: Readonly<Record<string, string>>;
}

/** What has been read: the rows up to `after` but for the gaps, and some that are dated in the future. */
export class Position {
  after: Marks | undefined;
  readonly gaps: Gaps;
  readonly future: FutureRows;
  /** Undefined for a column whose values cannot be counted, which has no gaps. */
  readonly scale: Scale | undefined;
  readonly #order: readonly string[];

  constructor(text: string | undefined, order: readonly string[], scale: Scale | undefined) {
    const stored = text === undefined ? { order } : (JSON.parse(text) as Stored);
    if (stored.order.join() !== order.join()) {
      throw new BadSetting(
        ['column', 'key'],
        `the stored position is in the order of ${stored.order.join(', ')}; a new id starts over`,
      );
    }
    this.#order = order;
    this.scale = scale === 'decimal' ? undefined : scale;
    this.after = stored.after;
    this.gaps = new Gaps(this.scale && stored.gaps);
    this.future = new FutureRows(stored.future);
  }

  /** That of `after`. */
  get amount(): bigint {
    const { scale, after: [mark] = [] } = this;
    if (!scale) return 0n;
    const amount = mark === undefined ? undefined : amountOf(scale, mark);
    return amount !== undefined && amount > floorOf(scale) ? amount : floorOf(scale);
  }

  /** Moves past the next rows. */
  pass(rows: readonly PageRow[]): void {
    let low = this.amount;
    this.after = rows.at(-1)?.marks ?? this.after;
    if (!this.scale) return;
    for (const { marks } of rows) {
      const amount = amountOf(this.scale, marks[0] ?? '');
      if (amount <= low) continue;
      this.gaps.add(low, amount);
      low = amount;
    }
    this.future.forgetBefore(low);
  }

  /** Goes back to a value, or without one to the start of the table. */
  rewind(amount?: bigint): void {
    if (!this.scale || (amount !== undefined && amount >= this.amount)) return;
    this.after = amount === undefined ? undefined : [markOfAmount(this.scale, amount)];
    this.gaps.cutAt(this.amount);
  }

  toText(): string {
    const { after, gaps, future } = this;
    const stored: Stored = { order: this.#order, after, gaps: gaps.trim(), future: future.stored };
    return JSON.stringify(stored);
  }
}
