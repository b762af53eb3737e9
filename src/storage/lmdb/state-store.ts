import { checkClaim, checkHeld } from '../ports/fencing.js';
import type { Fence, StateChange, StateEntry, StateStore } from '../ports/index.js';
import { type Environment, asPromise } from './environment.js';
import { LAST } from './table.js';

const NOTHING = new Uint8Array(0);

export interface LmdbStateStore extends StateStore {
  /** A write, inside a transaction that the caller has begun. */
  apply(fence: Fence, change: StateChange): void;
}

export function lmdbStateStore(environment: Environment): LmdbStateStore {
  const heads = environment.table<{ epoch: number; wakeAtMs: number }, string>('state-heads');
  const entries = environment.binaryTable<[actor: string, key: string]>('state');
  const wakes = environment.binaryTable<[shard: number, atMs: number, actor: string]>('wakes');

  function entriesOf(actor: string): StateEntry[] {
    const stored = entries.range({ start: [actor], end: [actor, LAST] });
    return Array.from(stored, ({ key, value }) => [key[1], value]);
  }

  function apply(fence: Fence, { puts, deletes, wakeAtMs }: StateChange): void {
    const { actor, shard, epoch } = fence;
    const head = checkHeld(fence, heads.get(actor));
    for (const key of deletes) entries.remove([actor, key]);
    for (const [key, value] of puts) entries.put([actor, key], value);
    if (wakeAtMs === undefined) return;
    wakes.remove([shard, head.wakeAtMs, actor]);
    if (wakeAtMs !== Infinity) wakes.put([shard, wakeAtMs, actor], NOTHING);
    heads.put(actor, { epoch, wakeAtMs });
  }

  return {
    apply,

    claim: (fence) =>
      environment.write(() => {
        const head = heads.get(fence.actor);
        checkClaim(fence, head?.epoch);
        const wakeAtMs = head?.wakeAtMs ?? Infinity;
        if (head?.epoch !== fence.epoch) heads.put(fence.actor, { epoch: fence.epoch, wakeAtMs });
        return { entries: entriesOf(fence.actor), wakeAtMs };
      }),

    write: (fence, change) => environment.write(() => apply(fence, change)),

    forget: (fence) =>
      environment.write(() => {
        const deletes = entriesOf(fence.actor).map(([key]) => key);
        apply(fence, { puts: [], deletes, wakeAtMs: Infinity });
        heads.remove(fence.actor);
      }),

    wakes: (shard, limit, after) =>
      asPromise(() => {
        const start = after ? [shard, after.atMs, after.actor, LAST] : [shard];
        const rows = wakes.range({ start, end: [shard, LAST], limit });
        return Array.from(rows, ({ key: [, atMs, actor] }) => ({ atMs, actor }));
      }),
  };
}
