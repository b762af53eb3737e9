import { once } from 'node:events';
import { createServer } from 'node:net';
import t from 'tap';
import { freePorts, startNatsServer } from '../../../scripts/cluster/nats-servers.js';
import { event } from '../../support/api.js';
import { certificate, NO_OPENSSL } from '../../support/certificates.js';
import { scratchFolder } from '../../support/folders.js';
import { startMesh } from '../../support/mesh.js';
import { requireNats } from '../../support/nats.js';

const command = requireNats(t);

async function lone(t, args = [], { jetStream = true } = {}) {
  const store = jetStream ? ['--jetstream', '--store_dir', scratchFolder()] : [];
  const server = await startNatsServer(command, [...store, ...args]);
  t.teardown(() => server.kill());
  return server;
}

const joinAt = (t, url, nats = {}, options = {}) =>
  startMesh(t, {
    nats: url,
    workers: 1,
    runtime: { graceMs: 600 },
    storage: { nats: { verifySync: false, ...nats } },
    ...options,
  });

t.test('a server older than 2.12 is refused, with the reason', async (t) => {
  const old = createServer((socket) => {
    socket.write('INFO {"version":"2.9.10","proto":1,"headers":true,"max_payload":1048576}\r\n');
    socket
      .on('data', (text) => text.includes('PING') && socket.write('PONG\r\n'))
      .on('error', () => {});
  });
  await once(old.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => old.close());
  await t.rejects(joinAt(t, `nats://127.0.0.1:${old.address().port}`), {
    code: 'CANNOT_JOIN',
    message: /nats-server 2\.9\.10 is too old.*conditional writes are not safe/,
  });
});

t.test('a start gives up on servers that are not there, or have no JetStream', async (t) => {
  const [port] = await freePorts(1);
  const brief = { startTimeoutMs: 300 };
  await t.rejects(joinAt(t, `nats://me:secret@127.0.0.1:${port}`, brief), {
    message: new RegExp(`^cannot connect to NATS at 127.0.0.1:${port}: (?!.*secret)`),
  });
  await t.rejects(joinAt(t, 'http://127.0.0.1'), { code: 'INVALID_CONFIG' });
  const { url } = await lone(t, [], { jetStream: false });
  await t.rejects(joinAt(t, url, brief), { code: 'CANNOT_JOIN', message: /JetStream/i });
});

t.test('a node refuses what would split or hide data', async (t) => {
  const { url } = await lone(t);
  await joinAt(t, url, {}, { nodeId: 'one' });
  await t.rejects(joinAt(t, url, {}, { nodeId: 'one' }), {
    message: /a node with the id one is running/,
  });
  await t.rejects(joinAt(t, url, { streams: 2 }), {
    message: /streams is 2, but this mesh was created with 4/,
  });

  const embedded = await startMesh(t);
  await embedded.api.publish('kept', event(1));
  await embedded.server.close();
  await t.rejects(joinAt(t, url, {}, { data: embedded.data }), {
    message: /holds an embedded mesh/,
  });
});

t.test('a node keeps its id, and with no token its admin routes are locked', async (t) => {
  const { url } = await lone(t);
  const first = await joinAt(t, url);
  const { self } = await first.api.admin('GET', '/cluster');
  await first.server.close();
  const second = await joinAt(t, url, {}, { data: first.data });
  t.equal((await second.api.admin('GET', '/cluster')).self, self);

  const { api } = await joinAt(t, url, {}, { adminToken: undefined });
  await t.rejects(api.admin('GET', '/topics'), { status: 503, code: 'ADMIN_LOCKED' });
});

t.test('credentials come from the settings or from the URL', async (t) => {
  const { url, port } = await lone(t, ['--user', 'mesh', '--pass', 'p@ss']);
  await t.rejects(joinAt(t, url, { user: 'mesh', password: 'wrong' }), {
    message: /Authorization Violation/i,
  });
  const bySettings = await joinAt(t, url, { user: 'mesh', password: 'p@ss' });
  const byUrl = await joinAt(t, `nats://mesh:p%40ss@127.0.0.1:${port}`);
  t.match(await bySettings.api.publish('t', event(1)), { duplicate: false });
  t.match(await byUrl.api.publish('t', event(1)), { duplicate: true });

  const byToken = await joinAt(t, (await lone(t, ['--auth', 'sesame'])).url, { token: 'sesame' });
  t.match(await byToken.api.publish('t', event(1)), { status: 'accepted' });
});

t.test('TLS checks the server, and can prove the node', { skip: NO_OPENSSL }, async (t) => {
  const { certFile, keyFile } = certificate('nats');
  const { port } = await lone(t, [
    '--tlsverify',
    '--tlscert',
    certFile,
    '--tlskey',
    keyFile,
    '--tlscacert',
    certFile,
  ]);

  const url = `tls://127.0.0.1:${port}`;
  await t.rejects(joinAt(t, url), { code: 'CANNOT_JOIN', message: /self.signed certificate/ });
  const { api } = await joinAt(t, url, { tls: { caFile: certFile, certFile, keyFile } });
  t.match(await api.publish('t', event(1)), { status: 'accepted' });

  const plain = await lone(t);
  await t.rejects(
    joinAt(t, `tls://127.0.0.1:${plain.port}`),
    { code: 'CANNOT_JOIN' },
    'no quiet downgrade',
  );
});

t.test('a certificate must name the server as its URL does', { skip: NO_OPENSSL }, async (t) => {
  const joinWith = async (altName, host) => {
    const { certFile, keyFile } = certificate('nats', undefined, altName);
    const { port } = await lone(t, ['--tls', '--tlscert', certFile, '--tlskey', keyFile]);
    return joinAt(t, `tls://${host}:${port}`, { tls: { caFile: certFile } });
  };
  await t.rejects(joinWith('IP:127.0.0.9', '127.0.0.1'), {
    code: 'CANNOT_JOIN',
    message: /127\.0\.0\.1 is not in the cert's list/,
  });
  await t.resolves(joinWith('DNS:localhost', '127.0.0.1'), 'that address is localhost');
  await t.resolves(joinWith('DNS:localhost', 'localhost'));
});
