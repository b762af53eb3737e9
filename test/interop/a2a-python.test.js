import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { askForInput } from 'actormesh/agent';
import t from 'tap';
import { startAgent } from '../agents/support.js';
import { BINDINGS, pathOf } from '../ingress/a2a/support.js';
import { PRINCIPALS, startGated } from '../security/gate/support.js';
import { pythonWith } from './python.js';

const python = pythonWith(t, 'a2a-sdk', '1.4.1');
const CLIENT = fileURLToPath(new URL('fixtures/a2a_client.py', import.meta.url));
const [{ token }] = PRINCIPALS;

const { api } = await startGated(t, { egressAllow: ['127.0.0.1'] });
const handler = ({ turn, text }) => (turn === 1 ? askForInput('who?') : `hello ${text}`);
await startAgent(t, api, 'asks', handler, { token });
// The client deletes this receiver before there is anything to post.
const pushUrl = `${api.url}/unused`;

for (const binding of BINDINGS) {
  t.test(`the Python SDK over ${binding}, behind a gate`, async (t) => {
    const args = [CLIENT, api.url + pathOf('asks'), binding, token, pushUrl];
    const { stdout } = await promisify(execFile)(python, args, { timeout: 120_000 });
    t.strictSame(JSON.parse(stdout), {
      stream: ['task SUBMITTED', 'WORKING', 'INPUT_REQUIRED'],
      answer: ['COMPLETED', 'hello me'],
      subscription: ['task INPUT_REQUIRED', 'SUBMITTED', 'WORKING', 'hello me', 'COMPLETED'],
      history: ['who?', 'me'],
      pushes: [pushUrl, 0],
      cancel: 'CANCELED',
      list: ['CANCELED', 'COMPLETED'],
      errors: ['TaskNotFoundError', 'TaskNotCancelableError', 'UnsupportedOperationError'],
    });
  });
}
