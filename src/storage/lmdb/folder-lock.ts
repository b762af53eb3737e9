import { existsSync, realpathSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode, MeshError } from '../../model/errors.js';
import { OWNER_FILE } from './files.js';
import { openFile } from './open-file.js';
import { checkPages } from './pages.js';

const lockedHere = new Set<string>();

function inUse(folder: string, pid: number): MeshError {
  return new MeshError(
    'DATA_FOLDER_IN_USE',
    `the data folder ${folder} is in use by process ${pid}; stop that server, or give this one another --data`,
  );
}

/** It holds nothing, and the locks are on the file beside it, so a damaged one is made anew. */
function openOwnerFile(path: string) {
  try {
    if (existsSync(path)) checkPages(path, { isThorough: true });
  } catch (error) {
    if (!hasCode(error, 'RECORD_UNREADABLE')) throw error;
    rmSync(path, { force: true });
  }
  return openFile(path);
}

/**
 * Takes a data folder for this process, and returns the function that gives it up.
 *
 * The lock is a read transaction on an empty LMDB file. LMDB backs its table of readers with
 * locks of the operating system, so unlike a pid file this one dies with its process.
 */
export async function lockFolder(folder: string): Promise<() => Promise<void>> {
  const path = realpathSync(folder);
  if (lockedHere.has(path)) throw inUse(folder, process.pid);

  const file = openOwnerFile(join(path, OWNER_FILE));
  const transaction = file.useReadTransaction();
  lockedHere.add(path);
  const unlock = async () => {
    transaction.done();
    await file.close();
    lockedHere.delete(path);
  };

  // Looking only after joining the readers means that two starting at once cannot both win.
  file.readerCheck();
  const readers = Array.from(file.readerList().matchAll(/^\s*(\d+) /gm), ([, pid]) => Number(pid));
  const holder = readers.find((pid) => pid !== process.pid);
  if (holder === undefined) return unlock;
  await unlock();
  throw inUse(folder, holder);
}
