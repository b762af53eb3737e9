import { BadSetting } from '../../index.js';
import { FutureRows } from './future-rows.js';
import { Gaps } from './gaps.js';
import { valueOf, floorOf, textOf, type RisingType } from './rising-column.js';
import type { SortKey, PageRow } from './table.js';

interface StoredPosition {
  /** The names of the columns that `after` has values of. */
  readonly order: readonly string[];
  readonly after?: SortKey;
  readonly gaps?: readonly string[];
  readonly future?: Readonly<Record<string, string>>;
}

/** What has been read: the rows up to `after` but for the gaps, and some that are dated in the future. */
export class TablePosition {
  after: SortKey | undefined;
  readonly gaps: Gaps;
  readonly future: FutureRows;
  /** Undefined for a column whose values cannot be counted, which has no gaps. */
  readonly risingType: RisingType | undefined;
  readonly #order: readonly string[];

  constructor(text: string | undefined, order: readonly string[], risingType?: RisingType) {
    const stored = text === undefined ? { order } : (JSON.parse(text) as StoredPosition);
    if (stored.order.join() !== order.join()) {
      throw new BadSetting(
        ['column', 'key'],
        `the stored position is in the order of ${stored.order.join(', ')}; a new id starts over`,
      );
    }
    this.#order = order;
    this.risingType = risingType === 'decimal' ? undefined : risingType;
    this.after = stored.after;
    this.gaps = new Gaps(this.risingType && stored.gaps);
    this.future = new FutureRows(stored.future);
  }

  /** The rising column's value in `after`. */
  get value(): bigint {
    const { risingType, after: [text] = [] } = this;
    if (!risingType) return 0n;
    const value = text === undefined ? undefined : valueOf(risingType, text);
    return value !== undefined && value > floorOf(risingType) ? value : floorOf(risingType);
  }

  /** Moves past the next rows. */
  advance(rows: readonly PageRow[]): void {
    let low = this.value;
    this.after = rows.at(-1)?.sortKey ?? this.after;
    if (!this.risingType) return;
    for (const { sortKey } of rows) {
      const value = valueOf(this.risingType, sortKey[0] ?? '');
      if (value <= low) continue;
      this.gaps.add(low, value);
      low = value;
    }
    this.future.forgetBefore(low);
  }

  /** Goes back to a value, or without one to the start of the table. */
  rewind(value?: bigint): void {
    if (!this.risingType || (value !== undefined && value >= this.value)) return;
    this.after = value === undefined ? undefined : [textOf(this.risingType, value)];
    this.gaps.cutAt(this.value);
  }

  toText(): string {
    const [gaps, future] = [this.gaps.trim(), this.future.stored];
    return JSON.stringify({
      order: this.#order,
      after: this.after,
      gaps,
      future,
    } satisfies StoredPosition);
  }
}
