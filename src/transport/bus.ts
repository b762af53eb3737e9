/**
 * Messages between nodes: at most once, and in order from one sender. A node hears its own
 * messages like anybody else's, which tells it whether it is connected in both directions.
 */
export interface Bus {
  /** The largest message that `publish` takes. */
  readonly maxPayload: number;
  /** Rises whenever this node's connection has been lost, and messages with it. */
  readonly outages: number;
  publish(subject: string, bytes: Uint8Array): void;
  /** Returns the function that ends the subscription. */
  subscribe(subject: string, receive: (bytes: Uint8Array) => void): () => void;
  /** Calls back once all that is being sent right now has been, so that it can travel together. */
  afterBatch(callback: () => void): void;
}
