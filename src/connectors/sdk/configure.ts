import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import {
  classOf,
  type Definition,
  type Direction,
  directionsOf,
} from '../../model/connectors/definition.js';
import { MeshError } from '../../model/errors.js';
import { validate } from '../../model/validate.js';
import { type Environment, expand, variablesIn } from '../../model/variables.js';
import { checkNewWebhookSecret } from '../../security/webhook-signature.js';
import type { Plugin } from './plugin.js';

export type Config = Readonly<Record<string, unknown>>;

/** A connector's source or its sink, with the settings that are for it. */
export interface ConnectorSide {
  readonly direction: Direction;
  readonly plugin: Plugin;
  readonly schema: z.ZodObject;
  readonly config: Config;
}

const refuse = (message: string) => new MeshError('INVALID_CONFIG', message);

/** Splits the config. A setting goes to each side that knows it, or by `source.` or `sink.` to one. */
export function sidesOf(
  definition: Definition,
  pluginOf: (className: string) => Plugin,
): ConnectorSide[] {
  const sides = directionsOf(definition).map((direction) => {
    const config: Record<string, unknown> = {};
    const plugin = pluginOf(classOf(definition, direction));
    const schema = plugin[direction]?.config;
    if (!schema) throw refuse(`the plugin ${plugin.name} has no ${direction}; check mode`);
    return { direction, plugin, schema, config };
  });
  for (const [given, value] of Object.entries(definition.config)) {
    const [, only, name = given] = /^(source|sink)\.(.*)$/.exec(given) ?? [];
    const targets = sides.filter(
      ({ direction, schema }) =>
        (only ?? direction) === direction && Object.hasOwn(schema.shape, name),
    );
    if (targets.length === 0) {
      const known = new Set(sides.flatMap(({ schema }) => Object.keys(schema.shape)));
      const setting = JSON.stringify(`config.${given.slice(0, 200)}`);
      throw refuse(`unknown setting ${setting}; there are ${[...known].join(', ')}`);
    }
    for (const { config } of targets) if (only || !(name in config)) config[name] = value;
  }
  if (isLoop(sides))
    throw refuse(
      'the source would read what the sink writes; tell them apart by settings that start with source. and sink.',
    );
  return sides;
}

/** One plugin in both directions, with nothing in the sink's settings that the source lacks. */
function isLoop([source, sink]: readonly ConnectorSide[]): boolean {
  if (!source || source.plugin !== sink?.plugin) return false;
  // With no setting in common, nothing could name one place for both.
  if (!Object.keys(sink.schema.shape).some((name) => name in source.schema.shape)) return false;
  return Object.entries(sink.config).every(([name, value]) =>
    isDeepStrictEqual(source.config[name], value),
  );
}

export function parseConfig(schema: z.ZodType<Config>, config: Config): Config {
  return validate(z.object({ config: schema }), { config }, 'setting', 'INVALID_CONFIG').config;
}

/** Refuses a signing secret that is too short. A source's secret is its sender's choice. */
export function checkSinkSecret({ direction, plugin, config: { secret } }: ConnectorSide): void {
  if (plugin.name === 'http' && direction === 'sink' && typeof secret === 'string')
    checkNewWebhookSecret(secret, 'config.secret');
}

/** With its variables filled in, and as its plugin's schema reads it. */
export function configured(side: ConnectorSide, environment: Environment): ConnectorSide {
  const expanded = Object.entries(side.config).map(
    ([name, value]) => [name, expand(value, `config.${name}`, environment)] as const,
  );
  const filled = { ...side, config: parseConfig(side.schema, Object.fromEntries(expanded)) };
  // A literal secret is not checked here: it may be in a stored definition, which cannot change.
  if (variablesIn(side.config.secret).length > 0) checkSinkSecret(filled);
  return filled;
}
