const KIB = 1024;
const MIB = 1024 * KIB;

/** The limits that `runtime.limits` can change. Past each one, a request gets a quick 4xx. */
export const DEFAULT_LIMITS = {
  /** One event as it was sent: its JSON text, or its body in binary mode. */
  eventBytes: MIB,
  /** One request body or WebSocket message. */
  bodyBytes: 16 * MIB,
  /** Arrays and objects inside each other in an event; levels of a filter or an expression. */
  nesting: 256,
  /** Attributes on one event, extensions included. */
  attributes: 128,
  /** The JSON text of one list of filters. */
  filterBytes: 16 * KIB,
  /** A retry is recognised while its first copy is this young. */
  retryWindowMs: 120_000,
  /** The memory of one worker's deduplication windows, at about 10 bytes an event. Past it: 429. */
  retryWindowBytes: 512 * MIB,
  /** About how many waiting events one cursor keeps in memory. The rest wait in storage. */
  unsettledOffsets: 10_000,
  /** A poll's `max` is clamped to this. */
  pollEvents: 1000,
  /** A poll's `timeoutMs` is clamped to this. */
  pollTimeoutMs: 60_000,
  /** The memory of one node's publishes that are not yet stored, and other large requests. Past it: 429. */
  pendingPublishBytes: 256 * MIB,
  /** Bytes on their way out of one node. Past it, receivers that do not read are cut off. */
  sendingBytes: 256 * MIB,
  /** Streams, tails, polls and requests that one node holds open. Past it: 429. */
  openRequests: 50_000,
};

export type Limits = Readonly<typeof DEFAULT_LIMITS>;
