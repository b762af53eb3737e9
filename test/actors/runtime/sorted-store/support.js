import { ActorState } from '../../../../dist/src/actors/runtime/actor-state.js';
import { SortedStore } from '../../../../dist/src/actors/runtime/sorted-store/sorted-store.js';
import { interceptWrites } from '../../../support/storage.js';

/** So small that a few hundred entries make deep trees and several tiers of runs. */
export const TINY = {
  pageBytes: 500,
  indexPages: 3,
  memtableBytes: 3000,
  mergeRuns: 3,
  mergeStepBytes: 1000,
};
export const ALL = { entries: Infinity, bytes: Infinity };

/** The storage, with `logs` as the names of the logs that it holds. */
export function withLogNames(storage) {
  const logs = new Set();
  const watched = interceptWrites(
    { ...storage, mailbox: {} },
    async ({ name, args: [{ actor }] }, write) => {
      const result = await write();
      if (name === 'log.claim') logs.add(actor);
      if (name === 'log.destroy') logs.delete(actor);
      return result;
    },
  );
  return { ...watched, logs };
}

/** Starts an actor that has only a store. `commit` ends its turn, as the runtime would. */
export async function startOwner({ storage, random, actor = 'test/t/a', epoch = 1 }, options) {
  const fence = { actor, shard: 0, epoch };
  const state = new ActorState((await storage.state.claim(fence)).entries);
  const errors = [];
  const context = {
    storage,
    fence,
    state,
    clock: { randomId: () => random.id() },
    logger: { error: (fields) => errors.push(fields) },
    charge() {},
    writeAhead: (puts) => storage.state.write(fence, { puts, deletes: [] }),
  };
  const store = new SortedStore(context, 'store', options);
  async function commit() {
    const wantsTurn = await store.endTurn();
    await storage.state.write(fence, state.takeChange() ?? { puts: [], deletes: [] });
    return wantsTurn;
  }
  async function settle() {
    while (await commit());
  }
  return { store, state, errors, commit, settle };
}
