import type { Trace } from '../../model/trace.js';
import type { Note } from './log/batch.js';

/** Searches the page of the log that ends at `endOffset`. Each text that is not empty must match. */
export interface SearchQuery {
  readonly id?: string;
  readonly key?: string;
  /** The id or the key. */
  readonly either?: string;
  readonly firstOffset: number;
  readonly endOffset: number;
  readonly max: number;
}

export const DELIVERY_STATES = [
  'waiting',
  'in flight',
  'acked',
  'blocked',
  'dead',
  'filtered',
  'skipped',
  'expired',
  'lost',
  'unknown',
] as const;

/** How far one subscription has got with one event. */
export interface DeliveryStatus {
  readonly subscriptionId: string;
  readonly state: (typeof DELIVERY_STATES)[number];
  /** The attempts that were used, while it is unsettled or dead. */
  readonly attempts: number | null;
  readonly detail: string | null;
}

export interface SearchHit {
  readonly offset: number;
  readonly timeMs: number;
  readonly json: Uint8Array;
  readonly trace: Trace | null;
  readonly note: Note | null;
  /** Of a dead letter: it has been replayed or discarded. */
  readonly isResolved: boolean;
  /** A dead event has no reason here: that is in the dead-letter topic. */
  readonly statuses: readonly DeliveryStatus[];
}

export interface SearchPage {
  /** The newest first. */
  readonly hits: readonly SearchHit[];
  /** Where to go on; at or before `firstOffset` when that was all. */
  readonly endOffset: number;
}
