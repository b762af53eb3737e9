/** What `actormesh/testing` needs to know of a client, to tell when it is idle. */
export interface ClientActivity {
  readonly urls: readonly string[];
  isClosed(): boolean;
  /** What it is in the middle of. A consumer that holds events counts only `withHandlers`. */
  work(withHandlers: boolean): string[];
  /** Resolves once the mesh has acted on all that its consumers have sent. */
  flush(): Promise<unknown>;
  close(): Promise<void>;
}

/** Each is told of every client that this thread makes. */
export const clientObservers = new Set<(client: ClientActivity) => void>();
