import { EventEmitter } from 'node:events';

export interface NodeIdentity {
  /** Stays the same across restarts, so that a node gets its own shards back. */
  readonly id: string;
  /** New at each start of the node. */
  readonly processId: string;
  readonly workers: number;
  /** The release that it runs. */
  readonly version?: string;
  /** The versions of what nodes share. Only nodes with the same ones work together. */
  readonly formats?: Readonly<Record<string, readonly number[]>>;
}

export interface ClusterMember extends NodeIdentity {
  /** Only an active node is given shards. */
  readonly state: 'joining' | 'active' | 'draining';
}

export type MembershipEvents = EventEmitter<{
  change: [];
  /** Messages to or from this process may have been lost. */
  contactLost: [processId: string];
  /** A node has been gone for long. These process ids are still remembered. */
  forgotten: [remembered: ReadonlySet<string>];
}>;

/** Who is in the mesh, as this node sees it. It may be wrong: that costs time, never safety. */
export interface Membership {
  readonly self: NodeIdentity;
  readonly events: MembershipEvents;
  /** False while this node does not hear even itself. */
  readonly isConnected: boolean;
  /** Whether it has listened long enough to count a silent node as dead. If not, it claims no shard. */
  readonly canDetectFailures: boolean;
  /** The nodes that are alive, this one included. */
  members(): readonly ClusterMember[];
  /** Resolves once this node is active. */
  join(): Promise<void>;
  /** Asks not to be given shards any more. */
  drain(): void;
  /** Undoes that. */
  resume(): void;
  /** Tells the others that this process is ending. */
  leave(): Promise<void>;
}

/** An embedded mesh. The lock on the data folder shows that every earlier process has ended. */
export function soleMember(self: NodeIdentity): Membership {
  const events: MembershipEvents = new EventEmitter();
  let state: ClusterMember['state'] = 'active';
  return {
    self,
    events,
    isConnected: true,
    canDetectFailures: true,
    members: () => [{ ...self, state }],
    join: () => Promise.resolve(),
    drain() {
      state = 'draining';
      events.emit('change');
    },
    resume() {
      state = 'active';
      events.emit('change');
    },
    leave: () => Promise.resolve(),
  };
}
