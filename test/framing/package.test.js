import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { run } from '../cli/support.js';
import { scratchFolder } from '../support/folders.js';

const root = fileURLToPath(new URL('../../', import.meta.url));
const project = scratchFolder();
const installed = join(project, 'node_modules/actormesh');
mkdirSync(installed, { recursive: true });
const packing = ['pack', '--ignore-scripts', '--json', '--offline', '--pack-destination', project];
const [{ filename }] = JSON.parse(execFileSync('npm', packing, { cwd: root, encoding: 'utf8' }));
execFileSync('tar', ['-xzf', join(project, filename), '-C', installed, '--strip-components=1']);
const runScript = (name) => run([], { script: join(project, name), nodeArgs: ['--no-addons'] });

t.test('text, JSON and frames need no other package', async (t) => {
  writeFileSync(
    join(project, 'core.mjs'),
    `import { kafkaEventReader } from 'actormesh/framing';
    import 'actormesh/framing/registries';
    const schemas = [{ id: 1, format: 'JSON', schema: '{}' }];
    const open = kafkaEventReader({ key: { type: 'json' }, value: { type: 'confluent', format: 'JSON', schemas } });
    const [record] = open({ records: { a: [{ key: btoa('[1]'), value: btoa('\\0\\0\\0\\0\\x01[2]') }] } }).records;
    console.log(await record.key(), await record.value());`,
  );
  t.strictSame(await runScript('core.mjs'), { code: 0, stdout: '[ 1 ] [ 2 ]\n', stderr: '' });
});

t.test('the Lambda example needs avsc alone', async (t) => {
  symlinkSync(join(root, 'node_modules/avsc'), join(project, 'node_modules/avsc'));
  cpSync(join(root, 'examples/lambda.js'), join(project, 'lambda.mjs'));
  const stdout = "u-7 { id: 7, name: 'Ada' }\n";
  t.strictSame(await runScript('lambda.mjs'), { code: 0, stdout, stderr: '' });
});
