import { readFile } from 'node:fs/promises';
import { describeSystemError } from './system-error.js';

/** The bytes of a file that the user has named. */
export function readNamedFile(path: string): Promise<Buffer> {
  return readFile(path).catch((cause: unknown) => {
    throw new Error(`cannot read ${path}: ${describeSystemError(cause)}`, { cause });
  });
}
