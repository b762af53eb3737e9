import type { Trace } from '../../model/trace.js';
import type { DeadLetterNote } from './log/batch.js';

/** Unresolved dead letters in a range of offsets, narrowed by whichever fields are given. */
export interface DeadLetterQuery {
  readonly fromOffset: number;
  readonly endOffset: number;
  readonly max: number;
  readonly offsets?: readonly number[];
  readonly subscriptionId?: string;
  readonly fromMs?: number;
  readonly toMs?: number;
}

export interface DeadLetterPage {
  readonly deadLetters: readonly {
    offset: number;
    json: Uint8Array;
    trace: Trace | null;
    note: DeadLetterNote;
  }[];
  /** Where to go on; at or past `endOffset` when that was all. */
  readonly nextOffset: number;
}

export interface Resolved {
  readonly resolved: number;
  /** Left as they were, because the subscription to replay them to is gone. */
  readonly skipped: number;
  readonly nextOffset: number;
}
