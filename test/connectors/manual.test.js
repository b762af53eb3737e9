import { readdirSync, readFileSync } from 'node:fs';
import t from 'tap';
import { parse } from 'yaml';
import { PLUGINS } from '../../dist/src/connectors/plugins/index.js';
import { checkFileDefinition } from '../../dist/src/connectors/runtime/load.js';
import { definitionSchema } from '../../dist/src/model/connectors/definition.js';
import { variablesIn } from '../../dist/src/model/variables.js';

const docs = new URL('../../docs/', import.meta.url);
const pages = new Map(
  [
    'connectors.md',
    ...readdirSync(new URL('connectors', docs)).map((name) => `connectors/${name}`),
  ].map((path) => [path, readFileSync(new URL(path, docs), 'utf8')]),
);

const SECRET = Buffer.alloc(24).toString('base64');

t.test("a worker takes each definition of the manual's examples", async (t) => {
  const definitions = [...[...pages.values()].join('').matchAll(/^```yaml\n(.*?)^```/gms)]
    .map(([, yaml]) => parse(yaml))
    .flatMap((example) => example.connector?.definitions ?? example);
  t.ok(definitions.length >= PLUGINS.length);
  for (const given of definitions) {
    const variables = variablesIn(Object.values(given.config)).map((name) => [name, SECRET]);
    const check = () =>
      checkFileDefinition(definitionSchema.parse(given), Object.fromEntries(variables));
    t.doesNotThrow(check, given.id);
  }
});

t.test("each plugin's page names all its settings", async (t) => {
  for (const { name, source, sink } of PLUGINS) {
    const [, path] = new RegExp(`\\[\`${name}\`\\]\\(([^#)]+)`).exec(pages.get('connectors.md'));
    const settings = Object.keys({ ...source?.config.shape, ...sink?.config.shape });
    const missing = settings.filter((each) => !pages.get(path).includes(`\`${each}\``));
    t.strictSame(missing, [], name);
  }
});
