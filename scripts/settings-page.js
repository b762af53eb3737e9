// Writes the tables of docs/configuration.md from the built schema of the settings.
// The mark `<!-- settings: a.b -->` gets a table of the settings under a.b that no closer mark takes.
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { format, resolveConfig } from 'prettier';
import { z } from 'zod';
import { settingsSchema } from '../dist/src/server/settings.js';

export const PAGE = fileURLToPath(new URL('../docs/configuration.md', import.meta.url));
const MARKED_TABLE = /<!-- settings: (\S+) -->\n\n(?:\|.*\n)*/g;

function everySetting(schema, path = []) {
  if (!schema.properties) return [{ name: path.join('.'), ...schema }];
  return Object.entries(schema.properties).flatMap(([key, inner]) =>
    everySetting(inner, [...path, key]),
  );
}

function rowOf({ name, default: value, shownDefault, description }) {
  if (!description) throw new Error(`the setting ${name} has no description`);
  const shown = shownDefault ?? (value === undefined ? 'none' : `\`${JSON.stringify(value)}\``);
  return `| \`${name}\` | ${shown} | ${description} |\n`;
}

export async function withTables(page) {
  const marks = Array.from(page.matchAll(MARKED_TABLE), ([, prefix]) => prefix);
  const tables = new Map(marks.map((mark) => [mark, '| Setting | Default | Meaning |\n|-|-|-|\n']));
  for (const setting of everySetting(z.toJSONSchema(settingsSchema))) {
    const closest = marks
      .filter((mark) => setting.name.startsWith(`${mark}.`))
      .sort()
      .at(-1);
    if (!closest) throw new Error(`the page has no table for the setting ${setting.name}`);
    tables.set(closest, tables.get(closest) + rowOf(setting));
  }
  const filled = page.replace(
    MARKED_TABLE,
    (_, mark) => `<!-- settings: ${mark} -->\n\n${tables.get(mark)}`,
  );
  return format(filled, { ...(await resolveConfig(PAGE)), filepath: PAGE });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(PAGE, await withTables(readFileSync(PAGE, 'utf8')));
}
