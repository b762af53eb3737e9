// Compiles into an empty dist/, so that the output of a deleted file cannot linger.
import { spawnSync } from 'node:child_process';
import { chmodSync, cpSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';

rmSync('dist', { recursive: true, force: true });
const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
// The console is a project of its own, since it sees a browser's globals and not Node's.
for (const project of ['.', 'src/console']) {
  const { status } = spawnSync(process.execPath, [tsc, '-p', project], { stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? 1);
}
cpSync('src/console', 'dist/src/console', {
  recursive: true,
  filter: (path) => !/\.(?:ts|json)$/.test(path),
});
chmodSync(JSON.parse(readFileSync('package.json', 'utf8')).bin.actormesh, 0o755);
