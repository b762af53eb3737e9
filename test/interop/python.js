import { execFileSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { requireProgram } from './support.js';

const TOOLS = fileURLToPath(new URL('../../.tools/', import.meta.url));

/** The path of a Python that has this release of a package, installed into .tools/ if need be. */
export function pythonWith(t, name, version) {
  const folder = join(TOOLS, `${name}-${version}`);
  const python = join(folder, 'bin', 'python');
  // Written last, so that an installation which was cut short is done again.
  const mark = join(folder, 'installed');
  if (existsSync(mark) && existsSync(python)) return python;

  const system = requireProgram(t, 'python3');
  console.error(`Installing ${name} ${version} into .tools/`);
  execFileSync(system, ['-m', 'venv', '--clear', folder], { stdio: 'pipe' });
  execFileSync(python, ['-m', 'pip', 'install', '--quiet', `${name}==${version}`], {
    stdio: 'pipe',
  });
  writeFileSync(mark, '');
  return python;
}
