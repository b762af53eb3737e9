import { checkClaim, checkHeld } from '../ports/fencing.js';
import type {
  Fence,
  StateChange,
  StateEntry,
  StateStore,
  StoredState,
  Wake,
} from '../ports/index.js';
import { type Environment, asPromise } from './environment.js';
import { LAST, type Table } from './table.js';

interface StateHead {
  readonly epoch: number;
  readonly wakeAtMs: number;
}

const NOTHING = new Uint8Array(0);

export class LmdbStateStore implements StateStore {
  readonly #environment: Environment;
  readonly #heads: Table<StateHead, string>;
  readonly #entries: Table<Uint8Array, [actor: string, key: string]>;
  readonly #wakes: Table<Uint8Array, [shard: number, atMs: number, actor: string]>;

  constructor(environment: Environment) {
    this.#environment = environment;
    this.#heads = environment.table('state-heads');
    this.#entries = environment.binaryTable('state');
    this.#wakes = environment.binaryTable('wakes');
  }

  claim(fence: Fence): Promise<StoredState> {
    return this.#environment.write(() => {
      const head = this.#heads.get(fence.actor);
      checkClaim(fence, head?.epoch);
      const wakeAtMs = head?.wakeAtMs ?? Infinity;
      if (head?.epoch !== fence.epoch) {
        this.#heads.put(fence.actor, { epoch: fence.epoch, wakeAtMs });
      }
      return { entries: this.#entriesOf(fence.actor), wakeAtMs };
    });
  }

  write(fence: Fence, change: StateChange): Promise<void> {
    return this.#environment.write(() => this.apply(fence, change));
  }

  forget(fence: Fence): Promise<void> {
    return this.#environment.write(() => {
      const deletes = this.#entriesOf(fence.actor).map(([key]) => key);
      this.apply(fence, { puts: [], deletes, wakeAtMs: Infinity });
      this.#heads.remove(fence.actor);
    });
  }

  wakes(shard: number, limit: number, after?: Wake): Promise<Wake[]> {
    const start = after ? [shard, after.atMs, after.actor, LAST] : [shard];
    return asPromise(() =>
      Array.from(
        this.#wakes.range({ start, end: [shard, LAST], limit }),
        ({ key: [, atMs, actor] }) => ({
          atMs,
          actor,
        }),
      ),
    );
  }

  /** A write, inside a transaction that the caller has begun. */
  apply(fence: Fence, { puts, deletes, wakeAtMs }: StateChange): void {
    const { actor, shard, epoch } = fence;
    const head = checkHeld(fence, this.#heads.get(actor));
    for (const key of deletes) this.#entries.remove([actor, key]);
    for (const [key, value] of puts) this.#entries.put([actor, key], value);
    if (wakeAtMs === undefined) return;
    this.#wakes.remove([shard, head.wakeAtMs, actor]);
    if (wakeAtMs !== Infinity) this.#wakes.put([shard, wakeAtMs, actor], NOTHING);
    this.#heads.put(actor, { epoch, wakeAtMs });
  }

  #entriesOf(actor: string): StateEntry[] {
    const stored = this.#entries.range({ start: [actor], end: [actor, LAST] });
    return Array.from(stored, ({ key, value }) => [key[1], value]);
  }
}
