import { MeshError } from '../../model/errors.js';
import { PLUGINS } from '../plugins/index.js';
import type { Plugin } from '../sdk/plugin.js';

/** The rest of EventMesh's catalogue. */
const LACKING = ['pulsar', 'pravega', 'spring', 'dingtalk', 'lark', 'wechat', 'wecom'];
const EVENTMESH_CLASS = /^org\.apache\.eventmesh\.connector\.(\w+)\./;

/** A plugin of the user's own is named by the path of its module. */
export const isModulePath = (className: string): boolean =>
  /^(?:\.{0,2}[\\/]|[a-z]:[\\/])/i.test(className);

function shortNameOf(className: string): string {
  return (EVENTMESH_CLASS.exec(className)?.[1] ?? className).toLowerCase();
}

export function findBuiltIn(className: string): Plugin | undefined {
  const wanted = shortNameOf(className);
  return PLUGINS.find(({ name, aliases }) => name === wanted || aliases?.includes(wanted));
}

export function builtIn(className: string): Plugin {
  const plugin = findBuiltIn(className);
  if (plugin) return plugin;
  const shortName = shortNameOf(className);
  const cause = LACKING.includes(shortName)
    ? `actormesh lacks EventMesh's ${shortName} connector`
    : `there is no plugin ${JSON.stringify(className.slice(0, 200))}`;
  const names = PLUGINS.map(({ name }) => name).sort();
  throw new MeshError('INVALID_CONFIG', `${cause}; the plugins are ${names.join(', ')}`);
}
