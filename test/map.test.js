import { readdirSync, readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import t from 'tap';
import { ROOT } from './support/packed.js';

const page = readFileSync(join(ROOT, 'docs/architecture.md'), 'utf8');
const path = [];
const mapped = Array.from(page.matchAll(/^((?: {2})+)([\w-]+)\/ +\S/gm), ([, indent, name]) => {
  path.splice(indent.length / 2 - 1, Infinity, name);
  return path.join('/');
});

const source = join(ROOT, 'src');
const folders = readdirSync(source, { recursive: true, withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .map(({ parentPath, name }) => relative(source, join(parentPath, name)))
  .filter((folder) => !folder.startsWith('connectors/plugins/'));

t.strictSame(mapped.sort(), folders.sort(), 'the map has one line for each folder of src/');
