import { realpathSync } from 'node:fs';
import { join } from 'node:path';
import { MeshError } from '../../model/errors.js';
import { openFile } from './open-file.js';

const lockedHere = new Set<string>();

function inUse(folder: string, pid: number): MeshError {
  return new MeshError(
    'DATA_FOLDER_IN_USE',
    `the data folder ${folder} is in use by process ${pid}; stop that server, or give this one another --data`,
  );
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

  const file = openFile(join(path, 'owner.mdb'), { overlappingSync: false });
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
  const rival = readers.find((pid) => pid !== process.pid);
  if (rival === undefined) return unlock;
  await unlock();
  throw inUse(folder, rival);
}
