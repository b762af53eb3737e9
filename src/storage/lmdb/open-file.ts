import { open, type RootDatabase, type RootDatabaseOptions } from 'lmdb';
import { messageOf } from '../../model/errors.js';

/** LMDB's own errors do not say which file they are about. */
export function openFile(path: string, options: RootDatabaseOptions): RootDatabase {
  try {
    return open({ ...options, path, noSubdir: true });
  } catch (cause) {
    throw new Error(`cannot open ${path}: ${messageOf(cause)}`, { cause });
  }
}
