import { execFileSync } from 'node:child_process';
import { mkdirSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { scratchFolder } from './folders.js';

export const ROOT = fileURLToPath(new URL('../../', import.meta.url));

/** The folder of a project that has our tarball installed, and beside it only these packages. */
export function projectWithTarball(packages = []) {
  const project = scratchFolder();
  const installed = join(project, 'node_modules/actormesh');
  mkdirSync(installed, { recursive: true });
  const args = ['pack', '--ignore-scripts', '--json', '--offline', '--pack-destination', project];
  const [{ filename }] = JSON.parse(execFileSync('npm', args, { cwd: ROOT, encoding: 'utf8' }));
  execFileSync('tar', ['-xzf', join(project, filename), '-C', installed, '--strip-components=1']);
  for (const name of packages) {
    const link = join(project, 'node_modules', name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(ROOT, 'node_modules', name), link);
  }
  return project;
}
