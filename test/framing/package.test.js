import { cpSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { run } from '../cli/support.js';
import { projectWithTarball, ROOT } from '../support/packed.js';

const project = projectWithTarball();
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
  symlinkSync(join(ROOT, 'node_modules/avsc'), join(project, 'node_modules/avsc'));
  cpSync(join(ROOT, 'examples/lambda.js'), join(project, 'lambda.mjs'));
  const stdout = "u-7 { id: 7, name: 'Ada' }\n";
  t.strictSame(await runScript('lambda.mjs'), { code: 0, stdout, stderr: '' });
});
