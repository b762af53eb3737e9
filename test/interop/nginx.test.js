import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { dirname } from 'node:path';
import t from 'tap';
import { freePorts } from '../../scripts/cluster/nats-servers.js';
import { scratchFile } from '../cli/support.js';
import { Api, event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { requireProgram } from './support.js';

const program = requireProgram(t, 'nginx');
const { server, api } = await startMesh(t);
const [port] = await freePorts(1);

// Only the paths differ from the defaults, so that it runs as any user.
const paths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
  (name) => `${name}_temp_path ${name};`,
);
const config = scratchFile(
  'nginx.conf',
  `daemon off; pid nginx.pid; events {}
  http {
    access_log off; ${paths.join(' ')}
    server {
      listen 127.0.0.1:${port};
      location / { proxy_pass ${server.url}; }
      location /deaf/ { proxy_pass ${server.url}/; proxy_ignore_headers X-Accel-Buffering; }
    }
  }`,
);
const nginx = spawn(program, ['-p', dirname(config), '-c', config, '-e', 'error.log'], {
  stdio: 'ignore',
});
t.teardown(() => nginx.kill() && once(nginx, 'exit'));
const proxy = new Api(`http://127.0.0.1:${port}`);
await eventually(() => proxy.ok('GET', '/healthz').catch(() => false), 'nginx to listen');

t.test('each small event comes through at once, on a stream and on a tail', async (t) => {
  await proxy.subscribe('c', 't');
  const streams = [
    await proxy.sse('/events/stream?clientId=c'),
    await proxy.sse('/events/tail?topic=t'),
  ];
  const deaf = { bytes: 0, hangUp: new AbortController() };
  const count = new WritableStream({ write: (chunk) => void (deaf.bytes += chunk.length) });
  fetch(`${proxy.url}/deaf/events/tail?topic=t&from=earliest`, { signal: deaf.hangUp.signal })
    .then(({ body }) => body.pipeTo(count))
    .catch(() => {});
  for (const id of [1, 2, 3]) {
    await api.publish('t', event(id));
    await t.resolves(eventually(() => streams.every(({ messages }) => messages.length === id)));
  }
  t.equal(deaf.bytes, 0, 'whereas an nginx that ignores our header holds them all back');
  deaf.hangUp.abort();
  for (const stream of streams) stream.close();
});
