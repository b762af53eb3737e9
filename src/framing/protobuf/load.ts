import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import protobuf, { type Root } from 'protobufjs';
import type { SchemaSource } from '../schema.js';
import { addDescriptor, outlineOfDescriptor } from './descriptor.js';
import { descriptorIn, type FileDescriptor } from './descriptor-format.js';
import { link } from './link.js';
import { outlineOf, withSafeNames } from './outline.js';
import { WELL_KNOWN } from './well-known.js';

const IN_THE_PACKAGE = /^google\/protobuf\/(?:api|descriptor|source_context|type)\.proto$/;

/** A root of its own, with the schema, its references and the well-known files that they import. */
export function loadSchema({ text, dependencies }: SchemaSource) {
  const root = new protobuf.Root();
  const loaded = new Set(dependencies.map(({ name }) => name));

  function add(file: string | FileDescriptor): void {
    const imports = typeof file === 'string' ? addText(root, file) : addDescriptor(root, file);
    for (const name of imports) {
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

  // One file may be registered under several subjects.
  for (const source of new Set(dependencies.map((each) => each.text)))
    add(descriptorIn(source) ?? source);
  const descriptor = descriptorIn(text);
  add(descriptor ?? text);
  // Only of the schema's own file.
  const outline = descriptor ? outlineOfDescriptor(descriptor) : outlineOf(text);
  return { root, types: link(root), outline };
}

/** Returns the file's imports. */
function addText(root: Root, text: string): string[] {
  const parsed = protobuf.parse(withSafeNames(text), root, { keepCase: true });
  return [...(parsed.imports ?? []), ...(parsed.weakImports ?? [])];
}
