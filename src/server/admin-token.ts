import { randomBytes } from 'node:crypto';
import { readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { makePrivate, PRIVATE } from '../storage/lmdb/files.js';

export function adminTokenPath(folder: string): string {
  return join(folder, 'admin-token');
}

/** The token that a server made for itself, if this folder has one. */
export async function readAdminToken(folder: string): Promise<string | undefined> {
  try {
    return (await readFile(adminTokenPath(folder), 'utf8')).trim() || undefined;
  } catch (error) {
    if (error instanceof Error && 'code' in error && error.code === 'ENOENT') return undefined;
    throw error;
  }
}

/** Whoever can read the data folder may administer the mesh, so the CLI needs no flag there. */
export async function ensureAdminToken(folder: string): Promise<string> {
  const path = adminTokenPath(folder);
  await makePrivate(path);
  const existing = await readAdminToken(folder);
  if (existing) return existing;
  const token = randomBytes(24).toString('hex');
  await writeFile(`${path}.new`, `${token}\n`, { mode: PRIVATE, flush: true });
  await rename(`${path}.new`, path);
  return token;
}
