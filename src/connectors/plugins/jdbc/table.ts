import { BadSetting } from '../../index.js';
import type { ValueRange, RisingType } from './rising-column.js';
import type { DatabaseConfig } from './server.js';

// What the source and the sink need of a table, whichever database has it.

export interface TableConfig extends DatabaseConfig {
  readonly schema?: string;
  readonly table: string;
}

export interface SqlColumn {
  readonly name: string;
  /** As the database spells it. */
  readonly type: string;
  /** Those whose values are not simply written as JSON has them. */
  readonly kind: 'bytes' | 'timestamp' | 'other';
  /** If it is of a type that can rise. */
  readonly risingType: RisingType | undefined;
  readonly isNullable: boolean;
  readonly isGenerated: boolean;
  /** It can be inserted, but not updated. */
  readonly isFixed?: boolean;
  readonly isAutoIncrement?: boolean;
}

export interface TableSchema {
  readonly columns: readonly SqlColumn[];
  readonly primaryKey: readonly string[];
}

/** A row's values in some columns, as text that the database reads back exactly. */
export type SortKey = readonly string[];

export interface PageRequest {
  readonly columns: readonly SqlColumn[];
  /** The rising column, and then those that break its ties. */
  readonly order: readonly [SqlColumn, ...SqlColumn[]];
  /** It may have values for only the first columns of the order. */
  readonly after: SortKey | undefined;
  /** The highest value of the rising column to include. */
  readonly upTo?: string;
  readonly limit: number;
}

export interface PageRow {
  readonly sortKey: SortKey;
  readonly data: unknown;
}

/** Values for a list of columns: JSON values, with `LosslessNumber`s, or Buffers. */
export type RowValues = readonly unknown[];

/** An open transaction or a running statement, which may hold a value that no row shows yet. */
export interface OpenTransaction {
  /** The same in each list, for as long as it goes on. */
  readonly id: string;
  /** For an operator who wants to end it. */
  readonly name: string;
  /** It began at most so long ago. */
  readonly ageMs?: number;
  readonly isPrepared?: boolean;
}

/** The database's own account of who may yet write a column. */
export interface TransactionMonitor {
  /** Throws if that account cannot be had, or would not be enough. A serial column is the database's to number. */
  check(): Promise<{ isSerial: boolean }>;
  list(): Promise<OpenTransaction[]>;
  /** The page with its uncommitted rows, if `list` leaves out those who have already written. */
  readUncommitted?(request: PageRequest): Promise<SortKey[]>;
}

export function unsafe(setting: string, reason: string, remedy: string): BadSetting {
  const waiver = 'set commitWithinMs to the longest that a row takes to commit';
  return new BadSetting(setting, `rows could be missed: ${reason}. ${remedy}, or ${waiver}`);
}

/** A table, through a connection of its own. */
export interface SqlTable {
  describe(): Promise<TableSchema>;
  /** The mark of the column's highest value, up to the limit, if it has any. */
  highest(column: SqlColumn, limit?: string): Promise<string | undefined>;
  /** The same for each of the ranges that has rows. */
  highestIn(
    column: SqlColumn,
    risingType: RisingType,
    ranges: readonly ValueRange[],
  ): Promise<string[]>;
  /** Marks of the time in UTC, in the zone, and in the zone an hour later. By default the zone is the server's. */
  clock(zone: string | undefined): Promise<SortKey>;
  monitorOf(column: SqlColumn): TransactionMonitor;
  readPage(request: PageRequest): Promise<PageRow[]>;
  upsert(columns: readonly SqlColumn[], key: readonly string[], rows: RowValues[]): Promise<void>;
  remove(key: readonly SqlColumn[], rows: RowValues[]): Promise<void>;
  control(statement: 'BEGIN' | 'COMMIT' | 'ROLLBACK'): Promise<void>;
  /** Why the values were at fault, if they were and not the table or the server. */
  refusalOf(error: unknown): string | undefined;
  close(): void | Promise<void>;
}
