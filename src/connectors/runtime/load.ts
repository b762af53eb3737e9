import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { classOf, type Definition, directionsOf } from '../../model/connector.js';
import { messageOf } from '../../model/errors.js';
import { builtIn, isModulePath } from '../catalog.js';
import { type Half, halvesOf } from '../configure.js';
import type { Plugin } from '../sdk/plugin.js';

export async function loadHalves(definition: Definition): Promise<Half[]> {
  const plugins = new Map<string, Plugin>();
  for (const direction of directionsOf(definition))
    plugins.set(direction, await pluginOf(classOf(definition, direction)));
  return halvesOf(definition, (direction) => plugins.get(direction) as Plugin);
}

async function pluginOf(className: string): Promise<Plugin> {
  if (!isModulePath(className)) return builtIn(className);
  const module = (await import(pathToFileURL(resolve(className)).href)) as {
    default?: Partial<Plugin>;
  };
  if (typeof module.default?.name === 'string') return module.default as Plugin;
  throw new Error(`${className} must export the result of definePlugin as its default`);
}

/** One line for an operator. */
export function describeFailure(error: unknown): string {
  // Node reports a refusal by each of a host's addresses in this way, with no message of its own.
  if (error instanceof AggregateError && error.message === '')
    return describeFailure(error.errors[0]);
  const message = messageOf(error);
  const [, driver] = /^Cannot find package '([^']+)'/.exec(message) ?? [];
  if (driver) return `this plugin needs a package: npm install ${driver}`;
  const cause =
    error instanceof Error && error.cause instanceof Error && describeFailure(error.cause);
  return cause && !message.includes(cause) ? `${message}: ${cause}` : message;
}
