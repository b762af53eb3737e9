// All that the manual lets a program name. With --add, what is new joins the list.
import { readFileSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { z } from 'zod';
import { createProgram } from '../../dist/src/cli/program.js';
import { PLUGINS } from '../../dist/src/connectors/plugins/index.js';
import { STATUS_BY_CODE } from '../../dist/src/model/errors.js';
import { settingsSchema } from '../../dist/src/server/settings.js';
import { startMesh } from '../support/mesh.js';
import { readExports } from './exports.js';

const LIST = new URL('surface.txt', import.meta.url);

function flagsOf(command, above = 'command') {
  const name = `${above} ${command.name()}`;
  return [
    name,
    ...command.options.map(({ long }) => `${name} ${long}`),
    ...command.commands.flatMap((inner) => flagsOf(inner, name)),
  ];
}

function settingsOf(schema, path) {
  const properties = schema.properties ?? schema.items?.properties;
  if (!properties) return [path.join('.')];
  return Object.entries(properties).flatMap(([key, inner]) => settingsOf(inner, [...path, key]));
}

function pluginSettings({ name, aliases = [], source, sink }) {
  const sides = Object.entries({ source, sink }).flatMap(([direction, side]) =>
    Object.keys(side?.config.shape ?? {}).map((setting) => `${name} ${direction} ${setting}`),
  );
  return [name, ...aliases, ...sides].map((line) => `plugin ${line}`);
}

const { api } = await startMesh(t, { workers: 1 });
const { paths } = await api.ok('GET', '/openapi.json');
const { shown, needless } = await readExports();
const today = [
  ...shown.map((name) => `export ${name}`),
  ...flagsOf(createProgram()),
  ...settingsOf(z.toJSONSchema(settingsSchema), []).map((name) => `setting ${name}`),
  ...PLUGINS.flatMap(pluginSettings),
  ...Object.entries(STATUS_BY_CODE).map(([code, status]) => `error ${code} ${status}`),
  ...Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `route ${path} ${method.toUpperCase()}`),
  ),
];
const readList = () => readFileSync(LIST, 'utf8').split('\n').filter(Boolean);
if (process.argv.includes('--add'))
  writeFileSync(LIST, `${[...new Set([...readList(), ...today])].sort().join('\n')}\n`);

const missingFrom = (some, others) => some.filter((line) => !others.includes(line));
t.strictSame(missingFrom(readList(), today), [], 'nothing that was released is gone');
t.strictSame(
  missingFrom(today, readList()),
  [],
  'all is listed: node test/compat/surface.test.js --add',
);
t.strictSame(needless, [], 'each export is in the manual, or is a type that one of those needs');
