import avsc, { type Type } from 'avsc';
import type { SchemaSource } from '../schema.js';
import type { LogicalAttributes } from './logical.js';

const BUILT_IN =
  /^(?:null|boolean|int|long|float|double|bytes|string|record|error|enum|array|map|fixed)$/;

export interface ParsedSchema {
  readonly type: Type;
  readonly attributesOf: (type: Type) => LogicalAttributes;
}

interface Definition extends LogicalAttributes {
  readonly type?: unknown;
  default?: unknown;
  readonly fields?: { default?: unknown }[];
}

/** avsc checks the schema and resolves its names, in a registry of its own. It reads no data. */
export function parseSchema({ text, dependencies }: SchemaSource): ParsedSchema {
  const definitions = new Map<Type, Definition>();
  const begun = new Set<unknown>();

  function typeHook(schema: unknown, options: object): Type | undefined {
    if (typeof schema !== 'object' || Array.isArray(schema) || begun.has(schema)) return undefined;
    const definition = schema as Definition;
    begun.add(definition);
    // `{"type": "shop.User"}`, which Java takes and avsc does not.
    if (typeof definition.type === 'string' && !BUILT_IN.test(definition.type))
      return avsc.Type.forSchema(definition.type, options);
    // A writer's defaults play no part in reading, and registries hold many that avsc refuses.
    for (const holder of [definition, ...(definition.fields ?? [])]) delete holder.default;
    const type = avsc.Type.forSchema(definition as avsc.Schema, options);
    definitions.set(type, definition);
    return type;
  }

  const registry = Object.create(null) as Record<string, Type>;
  const parse = (own: string) =>
    avsc.Type.forSchema(JSON.parse(own) as avsc.Schema, {
      registry,
      typeHook,
      wrapUnions: true,
      omitRecordMethods: true,
    });
  for (const dependency of dependencies) parse(dependency.text);
  return { type: parse(text), attributesOf: (type) => definitions.get(type) ?? {} };
}
