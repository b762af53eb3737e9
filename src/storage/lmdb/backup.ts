import { createHash } from 'node:crypto';
import { createReadStream, existsSync } from 'node:fs';
import { chmod, copyFile, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import { checkVersion } from '../ports/format.js';
import { Environment } from './environment.js';
import { createFolder, DATA_FILE, sync } from './files.js';
import { lockFolder } from './folder-lock.js';
import { openFile } from './open-file.js';

// A backup is a folder: a copy of the data file, and a manifest that is written last.

const MANIFEST = 'backup.json';
const MANIFEST_VERSION = 1;

const manifestSchema = z.object({
  version: z.int(),
  createdAt: z.string(),
  bytes: z.int(),
  sha256: z.string(),
});
export type Manifest = z.infer<typeof manifestSchema>;

/** Copies one committed state of a data folder. Its server, if it is running, is not held up. */
export async function backUp(
  data: string,
  target: string,
  refuse: (meta: string[]) => void,
): Promise<Manifest> {
  const source = join(data, DATA_FILE);
  if (!existsSync(source)) throw new Error(`${data} is not a data folder: it has no ${DATA_FILE}`);
  const copy = join(target, DATA_FILE);
  const file = openFile(source, { readOnly: true, maxDbs: 16, overlappingSync: false });
  try {
    refuse([...file.openDB<unknown, string>({ name: 'meta' }).getKeys({ limit: 2 })]);
    await createFolder(target);
    if ((await readdir(target)).length > 0)
      throw new Error(`${target} is not empty; name a new folder`);
    const createdAt = new Date().toISOString();
    // Only a compacting copy works from a snapshot alone, without the writers' lock.
    await file.backup(copy, true).catch(async (error: unknown) => {
      await rm(copy, { force: true });
      throw error;
    });
    await chmod(copy, 0o600);
    await sync(copy);
    const manifest = { version: MANIFEST_VERSION, createdAt, ...(await fingerprintOf(copy)) };
    await writeFile(join(target, MANIFEST), `${JSON.stringify(manifest, null, 2)}\n`, {
      flush: true,
    });
    await sync(target);
    return manifest;
  } finally {
    await file.close();
  }
}

/** Fills a data folder that holds no mesh yet. A backup that is not whole changes nothing. */
export async function restore(backup: string, data: string): Promise<Manifest> {
  const manifest = await readManifest(backup);
  const [path, partial] = [join(data, DATA_FILE), join(data, `${DATA_FILE}.restoring`)];
  await createFolder(data);
  const unlock = await lockFolder(data);
  try {
    if (existsSync(path))
      throw new Error(`${data} already holds a mesh; move it away, or name another folder`);
    await copyFile(join(backup, DATA_FILE), partial);
    // LMDB trusts its file, and would crash on a damaged one.
    if ((await fingerprintOf(partial)).sha256 !== manifest.sha256) {
      throw new Error(`${join(backup, DATA_FILE)} is damaged: it does not match its checksum`);
    }
    await (await Environment.open(partial)).close();
    await sync(partial);
    await rename(partial, path);
    await sync(data);
    return manifest;
  } finally {
    await Promise.all([partial, `${partial}-lock`].map((left) => rm(left, { force: true })));
    await unlock();
  }
}

async function readManifest(backup: string): Promise<Manifest> {
  const path = join(backup, MANIFEST);
  const manifest = await readFile(path)
    .then((bytes) => manifestSchema.parse(JSON.parse(new TextDecoder().decode(bytes))))
    .catch(() => undefined);
  if (!manifest)
    throw new Error(`${backup} is not a finished backup: its ${MANIFEST} is missing or damaged`);
  checkVersion(path, manifest.version, MANIFEST_VERSION);
  return manifest;
}

async function fingerprintOf(path: string): Promise<Pick<Manifest, 'bytes' | 'sha256'>> {
  const hash = createHash('sha256');
  await pipeline(createReadStream(path), hash);
  return { bytes: (await stat(path)).size, sha256: hash.digest('hex') };
}
