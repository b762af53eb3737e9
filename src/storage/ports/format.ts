import { MeshError, messageOf } from '../../model/errors.js';
import { packBriefly, unpack } from '../../model/msgpack.js';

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
 * How one kind of value is stored: a MessagePack array of its format version and the value.
 * `migrate` turns a value that was stored under an earlier version into a current one.
 */
export function defineFormat<T>(
  what: string,
  version: number,
  migrate: (value: unknown, storedVersion: number) => T = (value) => value as T,
): Format<T> {
  return {
    encode: (value) => Buffer.from(packBriefly([version, value])),
    decode(bytes) {
      const [found, value] = unpackPair(what, bytes);
      checkVersion(what, found, version);
      return found === version ? (value as T) : migrate(value, found);
    },
  };
}

function unpackPair(what: string, bytes: Uint8Array): [version: number, value: unknown] {
  try {
    const [version, value] = unpack(bytes) as unknown[];
    if (typeof version !== 'number') throw new Error('it has no version');
    return [version, value];
  } catch (error) {
    throw new MeshError('RECORD_UNREADABLE', `${what} is damaged: ${messageOf(error)}`);
  }
}
