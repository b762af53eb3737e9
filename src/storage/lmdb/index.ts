import { join } from 'node:path';
import type { Storage } from '../ports/index.js';
import { Environment } from './environment.js';
import { LmdbEventLog } from './event-log.js';
import { createFolder, DATA_FILE, sync } from './files.js';
import { lockFolder } from './folder-lock.js';
import { LmdbMailbox } from './mailbox.js';
import { LmdbMetaStore } from './meta-store.js';
import { Room } from './room.js';
import { LmdbStateStore } from './state-store.js';

/** Opens, or creates, a data folder. All four ports share one file, and so share their syncs. */
export async function openLmdbStorage(folder: string): Promise<Storage> {
  await createFolder(folder);
  const unlock = await lockFolder(folder);
  const path = join(folder, DATA_FILE);
  const environment = await Environment.open(path).catch(async (error: unknown) => {
    await unlock();
    throw error;
  });
  await sync(folder);

  const state = new LmdbStateStore(environment);
  const room = new Room(path, environment);
  return {
    meta: new LmdbMetaStore(environment),
    state,
    log: new LmdbEventLog(environment, state),
    mailbox: new LmdbMailbox(environment),
    capabilities: { shared: false },
    freeBytes: () => room.freeBytes(),
    async close() {
      await environment.close();
      await unlock();
    },
  };
}
