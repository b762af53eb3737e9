import { MeshError } from '../../model/errors.js';

/** The refusal of a data file: one line, with what to do. */
export function damaged(path: string, cause: string): MeshError {
  return new MeshError(
    'RECORD_UNREADABLE',
    `${path} is damaged: ${cause}; move its folder away, then restore a sound backup with "actormesh restore", or start again with an empty folder`,
  );
}
