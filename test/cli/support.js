import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { scratchFolder } from '../support/folders.js';
import { spawnCli } from '../support/process.js';

/** Node's arguments that make a command take its output for a terminal. */
export const AS_TERMINAL = ['--import', 'data:text/javascript,process.stdout.isTTY=true'];

/** Starts a command that is ended with the test, if it has not ended by then. */
export function start(t, args, options) {
  const run = spawnCli(args, options);
  t.teardown(() => run.kill());
  return run;
}

/** Runs a command to its end, with `input` as its standard input. */
export async function run(args, { input, ...options } = {}) {
  const command = spawnCli(args, options);
  // A command that refuses its input need not read it all.
  command.child.stdin?.on('error', () => {}).end(input);
  const code = await command.exited;
  return { code, stdout: command.stdout, stderr: command.stderr };
}

/** Asserts a non-zero exit, no output, and one line on standard error that matches. */
export function failsWith(t, { code, stdout, stderr }, pattern) {
  t.strictSame({ code, stdout }, { code: 1, stdout: '' }, `fails with ${pattern}`);
  t.match(stderr, /^actormesh: [^\n]+\n$/, 'in one line');
  t.match(stderr, pattern, 'that names the cause');
}

export function scratchFile(name, content) {
  const path = join(scratchFolder(), name);
  writeFileSync(path, content);
  return path;
}

/** A loopback server of the test's own. `answer` gets the request, its body and the response. */
export async function startStub(t, answer) {
  const server = createServer((request, response) => {
    void buffer(request).then((body) => answer(request, body, response));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  const { port } = server.address();
  return { url: `http://127.0.0.1:${port}`, port };
}

/** A URL that refuses connections: the near end of a connection, so no server can take its port. */
export async function closedUrl(t) {
  const socket = connect((await startStub(t, () => {})).port, '127.0.0.1');
  t.teardown(() => socket.destroy());
  await once(socket, 'connect');
  return `http://127.0.0.1:${socket.localPort}`;
}

export function sendJson(response, status, body, headers) {
  response.writeHead(status, { 'content-type': 'application/json', ...headers });
  response.end(JSON.stringify(body));
}
