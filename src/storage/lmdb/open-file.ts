import { open, type RootDatabase, type RootDatabaseOptions } from 'lmdb';
import { messageOf } from '../../lib/errors.js';
import { PRIVATE } from './files.js';

const OPTIONS = {
  noSubdir: true,
  maxDbs: 16,
  // With overlapping syncs, readers would see a commit that a power cut can still undo.
  overlappingSync: false,
  permissionsMode: PRIVATE,
};

/** LMDB's own errors do not say which file they are about. */
export function openFile(path: string, options: RootDatabaseOptions = {}): RootDatabase {
  try {
    return open({ ...OPTIONS, ...options, path });
  } catch (cause) {
    throw new Error(`cannot open ${path}: ${messageOf(cause)}`, { cause });
  }
}
