import type { ServerConfig } from './server.js';

// What the source and the sink need of a table, whichever database has it.

export interface TableConfig extends ServerConfig {
  readonly schema?: string;
  readonly table: string;
}

export interface Column {
  readonly name: string;
  /** As the database spells it. */
  readonly type: string;
  /** Those whose values are not simply written as JSON has them. */
  readonly kind: 'bytes' | 'timestamp' | 'other';
  readonly isNullable: boolean;
  readonly isGenerated: boolean;
  /** It can be inserted, but not updated. */
  readonly isFixed?: boolean;
}

export interface Shape {
  readonly columns: readonly Column[];
  readonly primaryKey: readonly string[];
}

/** A row's values in some columns, as text that the database reads back exactly. */
export type Marks = readonly string[];

export interface PageRequest {
  readonly columns: readonly Column[];
  /** The rising column, and then those that break its ties. */
  readonly order: readonly [Column, ...Column[]];
  readonly after: Marks | undefined;
  /** The highest value of the rising column to include. */
  readonly upTo: string;
  readonly limit: number;
}

export interface PageRow {
  readonly marks: Marks;
  readonly data: unknown;
}

/** Values for a list of columns: JSON values, with `LosslessNumber`s, or Buffers. */
export type Values = readonly unknown[];

/** A table, through a connection of its own. */
export interface Table {
  describe(): Promise<Shape>;
  /** The mark of the column's highest value, if it has any. */
  highest(column: Column): Promise<string | undefined>;
  readPage(request: PageRequest): Promise<PageRow[]>;
  upsert(columns: readonly Column[], key: readonly string[], rows: Values[]): Promise<void>;
  remove(key: readonly Column[], rows: Values[]): Promise<void>;
  control(statement: 'BEGIN' | 'COMMIT' | 'ROLLBACK'): Promise<void>;
  /** Why the values were at fault, if they were and not the table or the server. */
  refusalOf(error: unknown): string | undefined;
  close(): void | Promise<void>;
}
