import { messageOf } from '../../lib/errors.js';
import { packToSharedBuffer, unpack } from '../../lib/msgpack.js';
import { MeshError } from '../../model/errors.js';
import { addChecksum, isUnchecked, matchesChecksum } from './checksum.js';

/** The codes of stored data that cannot be read. Trying again does not help, so they are errors. */
export const UNREADABLE = ['RECORD_UNREADABLE', 'FORMAT_TOO_NEW'] as const;

export function checkVersion(what: string, found: number, known: number): void {
  if (found > known) {
    throw new MeshError(
      'FORMAT_TOO_NEW',
      `${what} has format version ${found}, but this actormesh reads only up to ${known}; upgrade actormesh`,
    );
  }
}

export interface Format<T> {
  encode(value: T): Uint8Array;
  decode(bytes: Uint8Array): T;
}

/**
 * How one kind of value is stored: in MessagePack, with its format version and a checksum.
 * `migrate` turns a value that was stored under an earlier version into a current one.
 */
export function defineFormat<T>(
  what: string,
  version: number,
  migrate: (value: unknown, storedVersion: number) => T = (value) => value as T,
): Format<T> {
  return {
    encode: (value) => addChecksum(packToSharedBuffer([version, value])),
    decode(bytes) {
      const [found, value] = unpackChecked(what, bytes);
      checkVersion(what, found, version);
      return found === version ? (value as T) : migrate(value, found);
    },
  };
}

/** Throws RECORD_UNREADABLE if the value is damaged. */
export function unpackChecked(what: string, bytes: Uint8Array): [version: number, value: unknown] {
  try {
    if (!isUnchecked(bytes) && !matchesChecksum(bytes))
      throw new Error('it does not match its checksum');
    const [version, value] = (unpack(bytes) as unknown[]).slice(-2);
    if (typeof version !== 'number') throw new Error('it has no version');
    return [version, value];
  } catch (error) {
    throw new MeshError('RECORD_UNREADABLE', `${what} is damaged: ${messageOf(error)}`);
  }
}
