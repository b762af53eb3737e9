import { mkdir, open } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';

export const DATA_FILE = 'mesh.mdb';

/** For its owner alone, and durably. */
export async function createFolder(folder: string): Promise<void> {
  const path = resolve(folder);
  const outermost = await mkdir(path, { recursive: true, mode: 0o700 });
  if (outermost === undefined) return;
  for (let created = path; created.startsWith(outermost); created = dirname(created)) {
    await sync(dirname(created));
  }
}

/** Syncing a new file does not sync its name, so folders need it too. Windows does not allow this. */
export async function sync(path: string): Promise<void> {
  if (process.platform === 'win32') return;
  const handle = await open(path, 'r');
  await handle.sync().finally(() => handle.close());
}
