const KIB = 1024;
const MIB = 1024 * KIB;

/** The limits that `runtime.limits` can change. Past each one, a request gets a quick 4xx. */
export interface Limits {
  /** One event as it was sent: its JSON text, or its body in binary mode. */
  readonly eventBytes: number;
  /** One request body or WebSocket message. */
  readonly bodyBytes: number;
  /** Arrays and objects inside each other in an event; levels of a filter or an expression. */
  readonly nesting: number;
  /** Attributes on one event, extensions included. */
  readonly attributes: number;
  /** The JSON text of one list of filters. */
  readonly filterBytes: number;
  /** A retry is recognised while its first copy is this young. */
  readonly retryWindowMs: number;
  /** The memory of one worker's deduplication windows, at about 10 bytes an event. Past it: 429. */
  readonly retryWindowBytes: number;
  /** Offsets that one cursor tracks; keeps its record small. Past it, it stops reading ahead. */
  readonly unsettledOffsets: number;
  /** A poll's `max` is clamped to this. */
  readonly pollEvents: number;
  /** A poll's `timeoutMs` is clamped to this. */
  readonly pollTimeoutMs: number;
  /** Bytes of publishes that one node has taken in and not yet stored. Past it: 429. */
  readonly pendingPublishBytes: number;
  /** Streams, tails, polls and requests that one node holds open. Past it: 429. */
  readonly openRequests: number;
}

export const DEFAULT_LIMITS: Limits = {
  eventBytes: MIB,
  bodyBytes: 16 * MIB,
  nesting: 256,
  attributes: 128,
  filterBytes: 16 * KIB,
  retryWindowMs: 120_000,
  retryWindowBytes: 512 * MIB,
  unsettledOffsets: 10_000,
  pollEvents: 1000,
  pollTimeoutMs: 60_000,
  pendingPublishBytes: 64 * MIB,
  openRequests: 50_000,
};
