// Writes descriptors.json: what protoc makes of these files and of the cases' schemas.
// Usage, after a change to either: node test/framing/protos/compile.js PATH_OF_PROTOC
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import protobuf from 'protobufjs';
import { digestOf, protoText } from '../protobuf-support.js';
import { CASES } from '../support.js';

const [protoc] = process.argv.slice(2);
const descriptors = {};

function compile(text, imports) {
  const folder = mkdtempSync(join(tmpdir(), 'protos-'));
  try {
    for (const [name, content] of [...imports, ['main.proto', text]]) {
      mkdirSync(dirname(join(folder, name)), { recursive: true });
      writeFileSync(join(folder, name), content);
    }
    execFileSync(protoc, ['-o', 'set', 'main.proto'], { cwd: folder, stdio: 'pipe' });
    const set = protobuf.Reader.create(readFileSync(join(folder, 'set')));
    // The set's only field is the file.
    set.uint32();
    descriptors[digestOf(text)] = set.bytes().toString('base64');
  } catch (error) {
    if (!error.status) throw error;
    console.log(`left as text: ${String(error.stderr).split('\n', 1)[0]}`);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const own = readdirSync(import.meta.dirname)
  .filter((name) => name.endsWith('.proto'))
  .map((name) => [name, protoText(name)]);
for (const [, text] of own) compile(text, own);

for (const { schemas = [], config = {} } of CASES) {
  const imports = schemas
    .flatMap(({ references = [] }) => references)
    .map(({ name, subject }) => [name, schemas.find((each) => each.subject === subject)?.schema])
    .filter(([, text]) => text);
  for (const { format, type, schema } of [...schemas, ...Object.values(config)]) {
    const isProtobuf = format === 'PROTOBUF' || type === 'protobuf';
    if (isProtobuf && schema && !descriptors[digestOf(schema)]) compile(schema, imports);
  }
}
writeFileSync(
  new URL('descriptors.json', import.meta.url),
  `${JSON.stringify(descriptors, null, 2)}\n`,
);
