import type { Limits } from '../limits.js';
import type { Trace } from '../trace.js';

/**
 * The first 96 bits of a SHA-256, as two numbers: too many for two events in one deduplication
 * window to collide, and far cheaper than a string to send, store and remember.
 */
export type Digest = readonly [number, number];

/**
 * A validated event: its faithful JSON text, and what routing needs without parsing it again.
 * Plain data, so that it can travel between threads and nodes.
 */
export interface MeshEvent {
  /**
   * Structured-mode JSON on one line: the bytes as they came, less at most the white space between
   * tokens. May be a view of the parsed body, which must then stay unchanged.
   */
  readonly json: Uint8Array;
  /** `partitionkey` as text of at most 128 UTF-16 units; null if it is absent or empty. */
  readonly key: string | null;
  /** CRC-32 of the whole key, else of `source`, a line feed and `id`. It picks the partition. */
  readonly hash: number;
  /** Equal for two publishes of one event, whatever their mode, attribute order and white space. */
  readonly digest: Digest;
  /** `time` plus `emttl`; null if either is missing or unparsable. */
  readonly expiresAtMs: number | null;
  /** The trace that it is part of. It is kept beside the event, which stays as it came. */
  readonly trace: Trace | null;
}

/** The event's own object is the first level of `nesting`; a null counts among `attributes`. */
export type EventLimits = Pick<Limits, 'eventBytes' | 'nesting' | 'attributes'>;

/** For events that were admitted once, and may since have gained attributes. */
export const UNLIMITED: EventLimits = {
  eventBytes: Infinity,
  nesting: Infinity,
  attributes: Infinity,
};
