import type { Attributes } from '../../../model/event/attribute-map.js';
import type { Digest } from '../../../model/event/index.js';
import type { Position } from '../../../model/topic.js';
import type { Trace } from '../../../model/trace.js';
import type { LogExtent, LogQuery } from '../../../storage/ports/index.js';
import type { TurnEnd } from '../../runtime/actor.js';
import type { DurableMessage } from '../../runtime/mail.js';
import type { Appended, IncomingEvent } from '../protocol.js';
import type { EventBatch, Note } from './batch.js';

/** An event at its place in a log. */
export interface LoggedEvent {
  readonly offset: number;
  readonly timeMs: number;
  readonly json: Uint8Array;
  /** The length of `json`. */
  readonly bytes: number;
  readonly key: string | null;
  readonly digest: Digest;
  readonly expiresAtMs: number;
  readonly note: Note | undefined;
  readonly trace: Trace | null;
  readonly attributes: Attributes;
}

export interface Scan {
  readonly events: readonly LoggedEvent[];
  readonly nextOffset: number;
}

export interface Reader {
  /**
   * The next events from an offset that is inside the log. It always makes progress, unless it
   * finds that the offset is before the log's first after all. If storage does not show what the
   * log holds, both methods fail with UNAVAILABLE.
   */
  scan(offset: number, maxEvents: number): Promise<Scan>;
  /** The events at these offsets; undefined for one that is gone or cannot be read. */
  lookUp(offsets: readonly number[]): Promise<(LoggedEvent | undefined)[]>;
}

/** A log's retry window, as the actor that owns the log must tend it. */
export interface Retries {
  /** No earlier event is in the window. Infinity while it is empty. */
  readonly firstOffset: number;
  /** Whether the turn must begin with `expire`. */
  readonly hasExpired: boolean;
  /** The actor must have a turn by then, or the next process would take the window for live. */
  readonly wakeAtMs: number;
  expire(): Promise<void>;
}

/** A partition's events: in a log of its own, or in a broker's. */
export interface PartitionLog {
  /** Every offset has an event, so one that a scan passes over is damaged. */
  readonly isDense: boolean;
  /** What can be read. */
  readonly extent: LogExtent;
  readonly reader: Reader;
  readonly retries: Retries;

  /** The offsets in the result are final only after `seal`. */
  append(batches: readonly EventBatch[], keepRepeats?: boolean): Promise<Appended>;
  /** Throws, having changed nothing, if the log cannot take them. */
  appendLetters(letters: readonly DurableMessage<readonly IncomingEvent[]>[]): Promise<void>;
  /** Makes the turn's appends readable. It may give the commit that stores them with the state. */
  seal(): TurnEnd['commit'] | Promise<undefined>;

  /** Finds out what others have written. Unless `exactly`, not if it has been following them. */
  refresh?(exactly: boolean): Promise<void>;
  /** Has the actor given a turn when others have written. */
  follow?(): void;

  locate(position: Position): Promise<number>;
  seek(query: LogQuery): Promise<number>;
  /** Call it only while nothing is sealed and uncommitted. It may free less than it is asked. */
  trim(beforeOffset: number): Promise<void>;
  destroy(): Promise<void>;
  dispose(): void;
}
