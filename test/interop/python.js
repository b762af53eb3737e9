import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { requireProgram } from './support.js';

const TOOLS = fileURLToPath(new URL('../../.tools/', import.meta.url));

/** The path of a Python that has this release of a package, installed into .tools/ if need be. */
export function pythonWith(t, name, version) {
  return environmentOf(t, `${name}-${version}`, [`${name}==${version}`]);
}

/** The same for all that a requirements file lists. A change to the file makes a new environment. */
export function pythonFor(t, requirementsFile) {
  const digest = createHash('sha256').update(readFileSync(requirementsFile)).digest('hex');
  return environmentOf(t, `python-${digest.slice(0, 12)}`, ['--requirement', requirementsFile]);
}

function environmentOf(t, name, requirements) {
  const folder = join(TOOLS, name);
  const python = join(folder, 'bin', 'python');
  // Written last, so that an installation which was cut short is done again.
  const mark = join(folder, 'installed');
  if (existsSync(mark) && existsSync(python)) return python;

  const system = requireProgram(t, 'python3');
  console.error(`Installing ${name} into .tools/`);
  execFileSync(system, ['-m', 'venv', '--clear', folder], { stdio: 'pipe' });
  execFileSync(python, ['-m', 'pip', 'install', '--quiet', ...requirements], {
    stdio: 'pipe',
  });
  writeFileSync(mark, '');
  return python;
}
