import { lstat, realpath } from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from 'node:path';
import { messageOf } from '../../lib/errors.js';
import { MeshError } from '../../model/errors.js';
import type { ConnectorSide } from '../sdk/configure.js';

/** Makes each of a side's paths a real one within the folder, or throws. */
export async function confined(
  side: ConnectorSide,
  folder: string | undefined,
): Promise<ConnectorSide> {
  const config = { ...side.config };
  for (const name of side.plugin.paths ?? []) {
    const given = config[name];
    if (typeof given !== 'string') continue;
    const refuse = (cause: string) => new MeshError('INVALID_CONFIG', `config.${name} ${cause}`);
    if (folder === undefined)
      throw refuse("needs the worker's setting connector.folder, since it was sent over the API");
    const root = await realpath(folder).catch((error: unknown) => {
      throw refuse(`needs the worker's connector.folder: ${messageOf(error)}`);
    });
    const path = await realPathOf(resolve(root, given)).catch((error: unknown) => {
      throw refuse(`cannot be followed: ${messageOf(error)}`);
    });
    const fromRoot = relative(root, path);
    if (fromRoot === '' || fromRoot.split(sep)[0] === '..' || isAbsolute(fromRoot))
      throw refuse("leads out of the worker's connector.folder");
    config[name] = path;
  }
  return { ...side, config };
}

/** Follows links as far as the path exists. One that points at nothing could point anywhere. */
async function realPathOf(path: string): Promise<string> {
  const isThere = await lstat(path).catch(() => undefined);
  return isThere ? realpath(path) : join(await realPathOf(dirname(path)), basename(path));
}
