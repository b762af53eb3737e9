import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { posix } from 'node:path';
import t from 'tap';
import { failsWith, run, scratchFile } from './support.js';

const root = new URL('../../', import.meta.url);
const manifest = JSON.parse(readFileSync(new URL('package.json', root), 'utf8'));

const leavesOf = (value) =>
  typeof value === 'string' ? [value] : Object.values(value).flatMap(leavesOf);

t.test('the tarball holds what bin and exports name', async (t) => {
  const args = ['pack', '--ignore-scripts', '--dry-run', '--json', '--offline'];
  const [{ files }] = JSON.parse(execFileSync('npm', args, { cwd: root, encoding: 'utf8' }));
  const packed = files.map(({ path }) => path);
  for (const path of [...leavesOf([manifest.bin, manifest.exports]), 'dist/src/server/worker.js']) {
    t.ok(packed.includes(posix.normalize(path)), path);
  }
  t.match(readFileSync(new URL(manifest.bin.actormesh, root), 'utf8'), /^#!\/usr\/bin\/env node\n/);
});

t.test('--help loads no package but the parser of arguments', async (t) => {
  const hooks = scratchFile(
    'hooks.mjs',
    `export function resolve(name, context, next) {
      if (!/^(\\.|file:|node:|commander$)/.test(name)) throw new Error('loaded ' + name);
      return next(name, context);
    }`,
  );
  const register = `import { register } from 'node:module'; register('./hooks.mjs', 'file://${hooks}');`;
  const nodeArgs = ['--no-warnings', '--import', scratchFile('register.mjs', register)];
  const { code, stdout } = await run(['--help'], { nodeArgs });
  t.equal(code, 0);
  t.match(stdout, /serve[^]*publish[^]*tail[^]*topics[^]*subscriptions[^]*dead-letters/);
  failsWith(t, await run(['publish', 'a', '--url', 'none'], { nodeArgs }), /loaded hyperid/);
});

t.test('the version, and a mistyped command', async (t) => {
  t.equal((await run(['--version'])).stdout, `${manifest.version}\n`);
  failsWith(t, await run(['topic']), /unknown command 'topic' \(Did you mean topics\?\)/);
});
