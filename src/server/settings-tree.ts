import { z } from 'zod';
import { isObject } from '../lib/json/object.js';
import { settingsSchema } from './settings.js';

// Settings before they are validated, as the config file and the variables give them.

export type SettingsTree = Record<string, unknown>;
type Schema = z.core.JSONSchema.JSONSchema;

interface Setting {
  readonly path: string[];
  readonly type: unknown;
  readonly items: Schema['items'];
}

/** A list's entries have fields of their own, such as a token that happens to be all digits. */
function withItsFields(setting: Setting): Setting[] {
  const { path, items } = setting;
  const isOfObjects = typeof items === 'object' && !Array.isArray(items) && items.properties;
  return isOfObjects ? [setting, ...everySetting(items, path)] : [setting];
}

export function everySetting(
  schema: Schema = z.toJSONSchema(settingsSchema),
  path: string[] = [],
): Setting[] {
  if (!schema.properties) return [{ path, type: schema.type, items: schema.items }];
  return Object.entries(schema.properties).flatMap(([key, inner]) =>
    typeof inner === 'object' ? everySetting(inner, [...path, key]) : [],
  );
}

let types: ReadonlyMap<string, unknown> | undefined;

/** By a setting's name, such as `runtime.port` or `security.gate.principals.token`. */
export function settingTypes(): ReadonlyMap<string, unknown> {
  return (types ??= new Map(
    everySetting()
      .flatMap(withItsFields)
      .map(({ path, type }) => [path.join('.'), type]),
  ));
}

/** Text that is not of its setting's type stays text, for the schema to refuse. */
export function fromText(text: string, type: unknown): unknown {
  if (type === 'string') return text;
  // An IPv6 address starts with a bracket too.
  const isJsonList = /^\[\s*["{\]]/.test(text);
  if (type === 'array' && !isJsonList) return text.split(',').map((item) => item.trim());
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

export function merge(base: SettingsTree, over: SettingsTree): SettingsTree {
  const changes = Object.entries(over).flatMap(([key, value]) => {
    const under = base[key];
    if (value === undefined) return [];
    return [[key, isObject(value) ? merge(isObject(under) ? under : {}, value) : value] as const];
  });
  return { ...base, ...Object.fromEntries(changes) };
}
