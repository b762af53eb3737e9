export interface MailboxEntry {
  /** Rises in the order of posting, and is never used again. */
  readonly position: number;
  readonly bytes: Uint8Array;
}

export interface MailboxPost {
  readonly target: string;
  readonly bytes: Uint8Array;
}

/** Durable messages in transit, on this node's own disk: one queue for each target. */
export interface Mailbox {
  /** Stores all or none, in the order of the calls, and resolves once they are durable. */
  post(posts: readonly MailboxPost[]): Promise<void>;

  /** The targets for which something is waiting. */
  targets(): Promise<string[]>;

  /** How many entries are waiting, for all targets. */
  depth(): Promise<number>;

  /** A target's oldest entries, stopping at the one that reaches `maxBytes`. */
  peek(target: string, maxBytes: number): Promise<MailboxEntry[]>;

  /** Removes a target's entries up to and including a position. */
  remove(target: string, throughPosition: number): Promise<void>;
}
