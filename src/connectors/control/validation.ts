import { posix, win32 } from 'node:path';
import { z } from 'zod';
import type { Definition } from '../../model/connectors/definition.js';
import { MeshError } from '../../model/errors.js';
import { variablesIn } from '../../model/variables.js';
import { checkSinkSecret, type ConnectorSide, sidesOf, parseConfig } from '../sdk/configure.js';
import { builtIn, findBuiltIn, isModulePath } from './catalog.js';

// Access to the API must not give access to a worker's machine. The mesh checks a
// definition that is sent to it, and the worker does so again.

/** The only variables that a sent definition can read. */
export const SHARED_VARIABLE_PREFIX = 'CONNECTOR_';

const refuse = (cause: string) =>
  new MeshError('INVALID_CONFIG', `a definition that is sent over the API ${cause}`);

function sentSidesOf(definition: Definition): ConnectorSide[] {
  return sidesOf(definition, (className) => {
    if (isModulePath(className)) throw refuse("cannot name code; put it in a worker's config file");
    return builtIn(className);
  });
}

export function checkSent(definition: Definition): void {
  for (const side of sentSidesOf(definition)) {
    checkConfinement(side);
    checkSchema(side);
  }
}

/** Checks that apply only to a new definition, not a stored one. The worker checks a variable's value. */
export function checkNew(definition: Definition): void {
  for (const side of sentSidesOf(definition))
    if (variablesIn(side.config.secret).length === 0) checkSinkSecret(side);
}

export function nameOf(className: string): string {
  return findBuiltIn(className)?.name ?? className;
}

function checkConfinement({ plugin, config }: ConnectorSide): void {
  for (const [name, value] of Object.entries(config)) {
    if (plugin.fileOnly?.includes(name))
      throw refuse(`cannot have config.${name}; put it in a worker's config file`);
    if (plugin.paths?.includes(name) && leavesFolder(String(value)))
      throw refuse(`needs a config.${name} that is relative, and within the worker's folder`);
    if (variablesIn(value).some((variable) => !variable.startsWith(SHARED_VARIABLE_PREFIX)))
      throw refuse(
        `can read only variables that start with ${SHARED_VARIABLE_PREFIX}; see config.${name}`,
      );
  }
}

/** The worker may be on another system than the mesh. */
function leavesFolder(path: string): boolean {
  return posix.isAbsolute(path) || win32.isAbsolute(path) || path.split(/[\\/]/).includes('..');
}

/** Only the worker knows the variables, so it alone can judge the settings that refer to one. */
function checkSchema({ schema, config }: ConnectorSide): void {
  const open = Object.keys(config).filter((name) => variablesIn(config[name]).length > 0);
  const anything = Object.fromEntries(open.map((name) => [name, z.unknown()]));
  parseConfig(open.length === 0 ? schema : z.object({ ...schema.shape, ...anything }), config);
}
