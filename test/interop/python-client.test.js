import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { isTransient, MeshError, STATUS_BY_CODE } from '../../dist/src/model/errors.js';
import { pythonFor } from './python.js';

const SDK = fileURLToPath(new URL('../../sdks/python/', import.meta.url));
const python = pythonFor(t, join(SDK, 'requirements-dev.txt'));

function run(...args) {
  const { status, stdout, stderr } = spawnSync(python, args, { cwd: SDK, encoding: 'utf8' });
  return { status, output: stdout + stderr };
}

function passes(t, what, ...args) {
  const { status, output } = run(...args);
  return t.equal(status, 0, what, { output });
}

// Installed as a user would, so that the tests see only what is in the package.
t.test('the package', async (t) => {
  passes(t, 'installs from its folder', '-m', 'pip', 'install', '--quiet', '.');
  passes(t, 'passes ruff', '-m', 'ruff', 'check');
  passes(t, 'is formatted', '-m', 'ruff', 'format', '--check');
  passes(t, 'passes mypy', '-m', 'mypy', '--strict');
  const isTyped = `from importlib.resources import files
assert files("actormesh").joinpath("py.typed").is_file()`;
  passes(t, 'says that it is typed', '-c', isTyped);
});

t.test('it retries the codes that the server calls transient', async (t) => {
  const program = 'from actormesh._errors import TRANSIENT_CODES as all; print(*sorted(all))';
  const codes = Object.keys(STATUS_BY_CODE).filter((code) => isTransient(new MeshError(code, '')));
  t.equal(run('-c', program).output.trim(), codes.sort().join(' '));
});

t.test('pytest', async (t) => {
  const { status, output } = run('-m', 'pytest', '-rpfE', '--tb=short', '--color=no');
  const results = [...output.matchAll(/^(PASSED|FAILED|ERROR) (tests\/.*)$/gm)];
  for (const [, outcome, name] of results) t.equal(outcome, 'PASSED', name);
  t.ok(status === 0 && results.length > 0, 'ran its tests and found no fault', { output });
});
