import type { AnyBinlogEvent, QueryEvent } from '@vlasky/zongji';
import type { SourceRecord } from '../../index.js';
import { type Change, changesOf, faultOf, is } from './rows.js';
import type { Position } from './start.js';

const BEGINS = /^(?:BEGIN$|XA START)/;
const ENDS = /^(?:COMMIT$|ROLLBACK$|XA COMMIT|XA ROLLBACK)/;
const COMMENTS = /\/\*.*?\*\/|(?:--\s|#).*?$/gms;
const CHANGES_ROWS = /^\s*(?:INSERT|UPDATE|DELETE|REPLACE|TRUNCATE)\b/i;

export interface Scope {
  readonly database: string;
  readonly tables: readonly string[] | undefined;
}

/**
 * Turns the binlog's events into records, and keeps the position. A record's id is its transaction's
 * place and its number there, since newer MariaDB gives no offset to events within a transaction.
 */
export class Transactions {
  readonly #scope: Scope;
  readonly #tables: string;
  #boundary: Position;
  #isOpen = false;
  /** Records since the boundary. */
  #count = 0;
  /** So many of them were published by an earlier run. */
  #done: number;
  #isMariaDb = false;
  /** By a table's id, why its rows cannot be trusted. */
  readonly #faults = new Map<number, string>();

  constructor(scope: Scope, { done, ...boundary }: Position) {
    this.#scope = scope;
    this.#tables = scope.tables?.join() ?? '';
    this.#boundary = boundary;
    this.#done = done?.tables === this.#tables ? done.records : 0;
  }

  /** Where to go on after all that was taken. */
  get position(): Position {
    const records = Math.max(this.#count, this.#done);
    return { ...this.#boundary, ...(records > 0 && { done: { records, tables: this.#tables } }) };
  }

  take(event: AnyBinlogEvent): SourceRecord[] {
    const { file, offset } = this.#boundary;
    const records = this.#changesOf(event).flatMap((change) =>
      ++this.#count > this.#done ? [{ id: `${file}:${offset}:${this.#count}`, ...change }] : [],
    );
    this.#follow(event);
    return records;
  }

  #changesOf(event: AnyBinlogEvent): Change[] {
    if (is(event, 'Query')) return this.#rowlessChangesOf(event);
    if (!is(event, 'WriteRows', 'UpdateRows', 'DeleteRows')) return [];
    return changesOf(event, this.#faults.get(event.tableId));
  }

  /** Errs towards reporting: any mention of a watched table counts. */
  #rowlessChangesOf({ query, schema }: QueryEvent): Change[] {
    if (!CHANGES_ROWS.test(query.replace(COMMENTS, ' '))) return [];
    const { database, tables } = this.#scope;
    const isWatched =
      (schema === database || query.includes(database)) &&
      (tables?.some((table) => query.includes(table)) ?? true);
    return isWatched
      ? [{ data: query, fault: 'the binlog has this statement, but not its rows' }]
      : [];
  }

  #follow(event: AnyBinlogEvent): void {
    if (is(event, 'TableMap')) {
      const fault = faultOf(event, this.#isMariaDb);
      if (fault) this.#faults.set(event.tableId, fault);
      else this.#faults.delete(event.tableId);
    } else if (is(event, 'Rotate')) {
      // Each reading starts with one that names the file it is in.
      if (event.binlogName !== this.#boundary.file) this.#pass(event.position, event.binlogName);
    } else if (is(event, 'MariadbGtid')) {
      this.#isMariaDb = true;
      this.#isOpen = !event.standalone;
    } else if (is(event, 'Xid', 'XaPrepare')) {
      this.#pass(event.nextPosition);
    } else if (is(event, 'Query')) {
      if (BEGINS.test(event.query)) this.#isOpen = true;
      else if (!this.#isOpen || ENDS.test(event.query)) this.#pass(event.nextPosition);
    }
  }

  #pass(offset: number, file = this.#boundary.file): void {
    this.#isOpen = false;
    this.#boundary = { ...this.#boundary, file, offset };
    this.#count = 0;
    this.#done = 0;
  }
}
