import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import protobuf, { type NamespaceBase, type Root } from 'protobufjs';
import type { SchemaSource } from '../schema.js';
import { withSafeNames } from './outline.js';
import { WELL_KNOWN } from './well-known.js';

const IN_THE_PACKAGE = /^google\/protobuf\/(?:api|descriptor|source_context|type)\.proto$/;

/** A root of its own, with the schema, its references and the well-known files that they import. */
export function loadRoot({ text, dependencies }: SchemaSource): Root {
  const root = new protobuf.Root();
  const loaded = new Set(dependencies.map(({ name }) => name));

  function add(source: string): void {
    const { imports = [], weakImports = [] } = protobuf.parse(withSafeNames(source), root, {
      keepCase: true,
    });
    for (const name of [...imports, ...weakImports]) {
      if (loaded.has(name)) continue;
      loaded.add(name);
      const common = name.startsWith('google/protobuf/') ? protobuf.common.get(name) : null;
      const known = WELL_KNOWN.get(name);
      if (common?.nested) root.addJSON(common.nested);
      else if (known !== undefined) add(known);
      else if (IN_THE_PACKAGE.test(name))
        add(readFileSync(createRequire(import.meta.url).resolve(`protobufjs/${name}`), 'utf8'));
    }
  }

  for (const source of [...dependencies, { text }]) add(source.text);
  root.resolveAll();
  restoreMaps(root);
  root.resolveAll();
  return root;
}

/** A registry may spell a map out as a list of its entry type, which is the same on the wire. */
function restoreMaps(scope: NamespaceBase): void {
  for (const nested of scope.nestedArray)
    if (nested instanceof protobuf.Namespace) restoreMaps(nested);
  if (!(scope instanceof protobuf.Type)) return;
  for (const field of [...scope.fieldsArray]) {
    const entry = field.resolvedType;
    if (
      !field.repeated ||
      !(entry instanceof protobuf.Type) ||
      entry.getOption('map_entry') !== true
    )
      continue;
    const { 1: key, 2: value } = entry.fieldsById;
    if (!key || !value) continue;
    const map = new protobuf.MapField(
      field.name,
      field.id,
      key.type,
      value.resolvedType?.fullName ?? value.type,
      field.options,
    );
    scope.remove(field).add(map);
  }
}
