export interface Member {
  /** Stays the same across restarts, so that a node gets its own shards back. */
  readonly id: string;
  /** Names one run of the node. */
  readonly boot: string;
  readonly workers: number;
}

/** Who is in the mesh, as this node sees it. It may be wrong: that costs time, never safety. */
export interface Membership {
  readonly self: Member;
  /** The runs that should be left in possession of what they hold. */
  liveBoots(): readonly string[];
  /** The nodes that should be given shards. Undefined while this node cannot judge. */
  candidates(): readonly Member[] | undefined;
  /** Takes this node out of the candidates. */
  drain(): void;
  onChange(listener: () => void): void;
}

/** An embedded mesh. The lock on the data folder shows that every earlier run is over. */
export function soleMember(self: Member): Membership {
  const listeners: (() => void)[] = [];
  let candidates = [self];
  return {
    self,
    liveBoots: () => [self.boot],
    candidates: () => candidates,
    drain() {
      candidates = [];
      for (const listener of listeners) listener();
    },
    onChange: (listener) => void listeners.push(listener),
  };
}
