import { mkdir, open, statfs } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import type { Storage } from '../ports/index.js';
import { Environment } from './environment.js';
import { LmdbEventLog } from './event-log.js';
import { lockFolder } from './folder-lock.js';
import { LmdbMailbox } from './mailbox.js';
import { LmdbMetaStore } from './meta-store.js';
import { LmdbStateStore } from './state-store.js';

/** Opens, or creates, a data folder. All four ports share one file, and so share their syncs. */
export async function openLmdbStorage(folder: string): Promise<Storage> {
  await createFolder(resolve(folder));
  const unlock = await lockFolder(folder);
  const environment = await Environment.open(join(folder, 'mesh.mdb')).catch(
    async (error: unknown) => {
      await unlock();
      throw error;
    },
  );
  await syncFolder(folder);

  const state = new LmdbStateStore(environment);
  return {
    meta: new LmdbMetaStore(environment),
    state,
    log: new LmdbEventLog(environment, state),
    mailbox: new LmdbMailbox(environment),
    capabilities: { shared: false },
    async freeBytes() {
      const { bavail, bsize } = await statfs(folder);
      return bavail * bsize;
    },
    async close() {
      await environment.close();
      await unlock();
    },
  };
}

async function createFolder(path: string): Promise<void> {
  const outermost = await mkdir(path, { recursive: true, mode: 0o700 });
  if (outermost === undefined) return;
  for (let created = path; created.startsWith(outermost); created = dirname(created)) {
    await syncFolder(dirname(created));
  }
}

/** Syncing a new file does not sync its name. Windows neither needs nor allows this. */
async function syncFolder(folder: string): Promise<void> {
  if (process.platform === 'win32') return;
  const handle = await open(folder, 'r');
  await handle.sync().finally(() => handle.close());
}
