import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import t from 'tap';
import { startMesh } from '../support/mesh.js';

const { api } = await startMesh(t);

/** Resolves to what the program prints, once it has exited by itself. */
async function run(name, flags = []) {
  const program = fileURLToPath(new URL(`fixtures/${name}`, import.meta.url));
  const options = { env: {}, timeout: 30_000 };
  const args = [...flags, program, api.url];
  return JSON.parse((await promisify(execFile)(process.execPath, args, options)).stdout);
}

t.test('after an abort, nothing keeps a Node process alive', async (t) => {
  t.strictSame(await run('until-aborted.js'), { timers: [] });
});

t.test('under the browser condition it needs no module or global of Node', async (t) => {
  const flags = ['--experimental-vm-modules'];
  if (!globalThis.WebSocket) flags.push('--experimental-websocket');
  t.strictSame(await run('as-a-page.js', [...flags, '--conditions=browser']), [0, 255]);
  await t.rejects(run('as-a-page.js', flags), { stderr: /not for browsers: node:http/ });
});
