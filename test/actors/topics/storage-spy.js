import { join } from 'node:path';
import { open } from 'lmdb';

const WATCHED = { state: ['claim', 'forget'], log: ['append', 'trim'] };

/** Server parts that note which actors have completed which calls to the real storage. */
export function spyOnStorage() {
  const calls = [];
  const claimed = new Set();
  return {
    actorsOf: (name) => calls.filter((call) => call.name === name).map(({ actor }) => actor),
    /** The actors that have rows in the state store. */
    claimed: () => [...claimed],
    wrapStorage(storage) {
      for (const [port, methods] of Object.entries(WATCHED)) {
        for (const method of methods) {
          const real = storage[port][method].bind(storage[port]);
          storage[port][method] = async (fence, ...rest) => {
            const result = await real(fence, ...rest);
            calls.push({ name: `${port}.${method}`, actor: fence.actor });
            if (method === 'claim') claimed.add(fence.actor);
            if (method === 'forget') claimed.delete(fence.actor);
            return result;
          };
        }
      }
      return storage;
    },
  };
}

/** How many rows these tables of a stopped server have. */
export async function rowsIn(data, tables) {
  const root = open({ path: join(data, 'mesh.mdb'), noSubdir: true, readOnly: true, maxDbs: 16 });
  const rows = tables.map((name) => [name, root.openDB({ name }).getStats().entryCount]);
  await root.close();
  return Object.fromEntries(rows);
}
