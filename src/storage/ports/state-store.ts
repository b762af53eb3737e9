/**
 * An actor's right to write. Storage keeps the highest epoch that has claimed the actor and
 * refuses every other with FENCED, so a deposed owner can confirm nothing, whatever it believes.
 */
export interface Fence {
  readonly actor: string;
  readonly shard: number;
  readonly epoch: number;
}

export type StateEntry = readonly [key: string, value: Uint8Array];

export interface StoredState {
  readonly entries: readonly StateEntry[];
  /** Infinity when the actor is not in the wake index. */
  readonly wakeAtMs: number;
}

export interface StateChange {
  readonly puts: readonly StateEntry[];
  readonly deletes: readonly string[];
  /** Moves the actor in its shard's wake index; Infinity takes it out. */
  readonly wakeAtMs?: number;
}

export interface Wake {
  readonly atMs: number;
  readonly actor: string;
}

/**
 * Each actor's small state, and for each shard the index of actors that have work to do even if
 * no message comes. A write that fails with another code than FENCED may or may not have been
 * applied; the next claim finds out.
 */
export interface StateStore {
  /** Shuts out all earlier epochs, and only then reads the state. */
  claim(fence: Fence): Promise<StoredState>;

  /** Applies all of the change or none, and resolves once it is durable. */
  write(fence: Fence, change: StateChange): Promise<void>;

  /** Removes every trace of the actor. It must be claimed again before another write. */
  forget(fence: Fence): Promise<void>;

  /** A page of a shard's wake index, earliest first. */
  wakes(shard: number, limit: number, after?: Wake): Promise<Wake[]>;
}
