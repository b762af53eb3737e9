import type { Fence, StateChange } from './state-store.js';

/** A batch of events, stored as one. */
export interface LogRecord {
  readonly firstOffset: number;
  /** One past the last event's offset. */
  readonly endOffset: number;
  /** When it was appended; never before the record ahead of it. */
  readonly timeMs: number;
  readonly bytes: Uint8Array;
}

export interface LogExtent {
  /** Equal to `endOffset` when the log holds nothing. */
  readonly firstOffset: number;
  readonly endOffset: number;
  readonly bytes: number;
  /** The time of the first record that it holds, or Infinity. */
  readonly oldestMs: number;
  /** The time of the last record that was ever appended, or 0. */
  readonly newestMs: number;
}

/** The first record appended at or after a time, or the first of the last so many bytes. */
export type LogQuery = { readonly timeMs: number } | { readonly lastBytes: number };

/** One ordered log per actor, named by `fence.actor` and fenced like its state. */
export interface EventLog {
  /** Shuts out all earlier epochs, and only then looks at the log. */
  claim(fence: Fence): Promise<LogExtent>;

  /**
   * Appends records that continue the log, and resolves once they are durable. `alongside`
   * changes the same actor's state in the same write: both happen, or neither.
   */
  append(fence: Fence, records: readonly LogRecord[], alongside?: StateChange): Promise<void>;

  /**
   * Durable records, from the one that holds the offset or else the next. Stops at the record
   * that reaches `maxBytes`, so it returns none only at the end of the log.
   */
  read(actor: string, offset: number, maxBytes: number): Promise<LogRecord[]>;

  /** The first offset of the record that the query names, or the end of the log. */
  seek(actor: string, query: LogQuery): Promise<number>;

  /** Frees records that lie wholly before the offset. May stop early: look at the result. */
  trim(fence: Fence, beforeOffset: number): Promise<LogExtent>;

  /** Removes every trace of the log. It must be claimed again before another write. */
  destroy(fence: Fence): Promise<void>;
}
