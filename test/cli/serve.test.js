import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { open } from 'lmdb';
import t from 'tap';
import { event } from '../support/api.js';
import { scratchFolder } from '../support/folders.js';
import { startMesh } from '../support/mesh.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';
import { AS_TERMINAL, failsWith, run, scratchFile, start, startStub } from './support.js';

/** Runs a server that is expected not to start. */
const refused = (...args) =>
  run(['serve', '--port', '0', '--workers', '1', '--data', scratchFolder(), ...args], {
    timeout: 60_000,
  });

async function serve(t, args, options) {
  const server = start(t, ['serve', '--workers', '1', ...args], options);
  await eventually(() => server.stdout.endsWith('\n') || !server.isRunning);
  t.match(server.stdout, /^listening on http:\/\/127\.0\.0\.1:\d+\n$/, 'it starts', {
    stderr: server.stderr,
  });
  return Object.assign(server, { url: server.stdout.trim().split(' ').at(-1) });
}

t.test('the token that it makes is private, kept, and found by the commands', async (t) => {
  const cwd = scratchFolder();
  const path = join(cwd, 'data', 'admin-token');
  const tokens = [];
  for (const signal of ['SIGTERM', 'SIGINT']) {
    const server = await serve(t, ['--port', '0'], {
      cwd,
      env: { ACTORMESH_RUNTIME_LOG_LEVEL: 'debug' },
    });
    tokens.push(readFileSync(path, 'utf8').trim());
    t.equal(statSync(path).mode & 0o777, 0o600);
    t.equal((await run(['topics', '--url', server.url], { cwd })).stdout, 'no topics\n');
    t.equal(await server.kill(signal), 0, `${signal} exits 0`);
    t.equal(server.stdout, `listening on ${server.url}\n`, 'nothing else is on standard output');
    t.match(server.stderr, /admin-token/, 'the log says where the token is');
    t.notMatch(server.stderr, tokens[0], 'but not what it is');
  }
  t.match(tokens[0], /^[0-9a-f]{48}$/);
  t.equal(tokens[1], tokens[0]);
});

t.test('flags win over variables, and those over the file', async (t) => {
  const config = scratchFile(
    'mesh.yaml',
    'runtime:\n  nodeId: file\n  topicDefaults: { partitions: 2, retentionMs: 5000 }\nsecurity.gate:\n  adminToken: filed\n',
  );
  const env = {
    ACTORMESH_RUNTIME_NODE_ID: 'variable',
    ACTORMESH_RUNTIME_TOPIC_DEFAULTS_PARTITIONS: '3',
    ACTORMESH_PORT: 'tcp://127.0.0.1:80',
    ACTORMESH_SERVICE_HOST: 'anything',
  };
  const args = ['--port', '0', '--data', scratchFolder(), '--config', config, '--node-id', 'flag'];
  const { url } = await serve(t, args, { env });
  const ask = async (method, path) =>
    (
      await fetch(`${url}/admin/${path}`, { method, headers: { authorization: 'Bearer filed' } })
    ).json();
  t.equal((await ask('GET', 'cluster')).nodes[0].id, 'flag');
  t.has(await ask('PUT', 'topics/a'), { partitions: 3, retentionMs: 5000 });
});

t.test('a data folder has one server, until that one is killed', async (t) => {
  const first = await spawnMesh(t);
  failsWith(
    t,
    await refused('--data', first.data),
    new RegExp(`in use by process ${first.child.pid};`),
  );
  await first.api.publish('kept', event(1));
  await first.kill('SIGKILL');
  const second = await spawnMesh(t, { data: first.data });
  t.has(await second.api.admin('GET', '/topics/kept'), { events: 1 });
});

t.test('what stops a start is one line', async (t) => {
  const { port } = await startStub(t, () => {});
  failsWith(t, await refused('--port', String(port)), /the port is in use/);
  failsWith(t, await refused('--port', '70000'), /runtime\.port/);
  failsWith(t, await refused('--data', scratchFile('a-file', '')), /a-file/);
  const withConfig = (text) => refused('--config', scratchFile('mesh.yaml', text));
  failsWith(
    t,
    await withConfig('runtime:\n  prot: 1\n'),
    /mesh\.yaml: unknown setting 'runtime\.prot'/,
  );
  failsWith(
    t,
    await withConfig('runtime: [\n'),
    /mesh\.yaml: it is not valid YAML or JSON.* line 2/,
  );
  failsWith(t, await withConfig('runtime:\n  host: !Ref name\n'), /not valid YAML or JSON/);
  failsWith(
    t,
    await refused('--config', join(scratchFolder(), 'none')),
    /config file .*no such file/,
  );
});

t.test('a signal ends a start that is waiting for NATS', async (t) => {
  const silent = createServer((socket) => socket.on('error', () => {}).resume());
  await once(silent.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => silent.close());
  const nats = `nats://127.0.0.1:${silent.address().port}`;
  const server = start(t, ['serve', '--port', '0', '--data', scratchFolder(), '--nats', nats], {
    env: { ACTORMESH_STORAGE_NATS_VERIFY_SYNC: 'false' },
  });
  await once(silent, 'connection');
  t.equal(await server.kill('SIGTERM'), 0, 'it does not wait until the start fails');
  t.equal(server.stdout, '');
});

t.test('a data file that cannot be opened is named', async (t) => {
  const path = scratchFile('mesh.mdb', 'not a database\n'.repeat(10_000));
  failsWith(
    t,
    await refused('--data', dirname(path)),
    `${path} is damaged: it is not an LMDB file`,
  );
});

t.test('a newer data format is refused', async (t) => {
  const data = scratchFolder();
  const file = open({ path: join(data, 'mesh.mdb'), noSubdir: true });
  await file.openDB({ name: 'system' }).put('layout', 99);
  await file.close();
  failsWith(t, await refused('--data', data), /format version 99.*upgrade actormesh/);
});

t.test('createServer refuses a folder that this process has open', async (t) => {
  const { server, api, data } = await startMesh(t);
  await t.rejects(startMesh(t, { data: `${data}/.` }), { code: 'DATA_FOLDER_IN_USE' });
  await api.publish('kept', event(1));
  await server.close();
  t.equal(await server.closed, undefined);
  const again = await startMesh(t, { data });
  t.has(await again.api.admin('GET', '/topics/kept'), { events: 1 });
});

t.test('after close() nothing keeps the process alive', async (t) => {
  const moduleUrl = (path) => JSON.stringify(new URL(path, import.meta.url).href);
  const script = scratchFile(
    'embed.mjs',
    `import { createServer } from ${moduleUrl('../../dist/src/index.js')};
    import { Api, event } from ${moduleUrl('../support/api.js')};
    const server = await createServer({ port: 0, workers: 1, data: process.argv[2] });
    const api = new Api(server.url);
    await api.subscribe('client', 'topic', { ackTimeoutMs: 3_600_000 });
    await api.publish('topic', event(1));
    await api.receive('client', 1, { ack: false });
    await api.sse('/events/tail?topic=topic');
    await api.socket('/events/stream?clientId=client');
    await server.close();
    console.log('closed');`,
  );
  const options = { env: {}, timeout: 60_000 };
  const { stdout } = await promisify(execFile)(
    process.execPath,
    [script, scratchFolder()],
    options,
  );
  t.equal(stdout, 'closed\n');
});

t.test("on a terminal it prints the console's link, with the token that it made", async (t) => {
  const data = scratchFolder();
  const serving = start(t, ['serve', '--host', '127.0.0.1', '--port', '0', '--data', data], {
    nodeArgs: AS_TERMINAL,
  });
  const [, token] = await eventually(() =>
    /^console at http:\S+\/console#token=(\w+)\n/m.exec(serving.stdout),
  );
  t.equal(`${token}\n`, readFileSync(join(data, 'admin-token'), 'utf8'));
  t.notMatch(serving.stderr, token);
});
