import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { messageOf } from '../../lib/errors.js';
import {
  checkNames,
  classOf,
  type Definition,
  directionsOf,
} from '../../model/connectors/definition.js';
import { MeshError } from '../../model/errors.js';
import type { Environment } from '../../model/variables.js';
import { builtIn, isModulePath } from '../control/catalog.js';
import { checkSinkSecret, configured, type ConnectorSide, sidesOf } from '../sdk/configure.js';
import type { Plugin } from '../sdk/plugin.js';

const classesOf = (definition: Definition) =>
  directionsOf(definition).map((direction) => classOf(definition, direction));

/** Checks what can be checked of a config file's definition without loading any code. */
export function checkFileDefinition(definition: Definition, environment: Environment): void {
  try {
    checkNames(definition);
    if (classesOf(definition).some(isModulePath)) return;
    for (const side of sidesOf(definition, builtIn)) checkSinkSecret(configured(side, environment));
  } catch (error) {
    throw new MeshError(
      'INVALID_CONFIG',
      `connector ${JSON.stringify(definition.id)}: ${messageOf(error)}`,
    );
  }
}

export async function loadSides(definition: Definition): Promise<ConnectorSide[]> {
  const plugins = new Map<string, Plugin>();
  for (const className of classesOf(definition)) plugins.set(className, await pluginOf(className));
  return sidesOf(definition, (className) => plugins.get(className) as Plugin);
}

async function pluginOf(className: string): Promise<Plugin> {
  if (!isModulePath(className)) return builtIn(className);
  const module = (await import(pathToFileURL(resolve(className)).href)) as {
    default?: Partial<Plugin>;
  };
  if (typeof module.default?.name === 'string') return module.default as Plugin;
  throw new Error(`${className} must export the result of definePlugin as its default`);
}
