import { once } from 'node:events';
import { copyFileSync } from 'node:fs';
import { get } from 'node:https';
import { connect } from 'node:net';
import t from 'tap';
import { WebSocket } from 'ws';
import {
  codeOf,
  grpcClient,
  protoEvent,
  tcpClient,
  tcpSocket,
} from '../../ingress/eventmesh/support.js';
import { certificate, NO_OPENSSL } from '../../support/certificates.js';
import { eventually } from '../../support/wait.js';
import { startGated } from './support.js';

if (NO_OPENSSL) {
  t.plan(0, NO_OPENSSL);
  process.exit(0);
}

const authority = certificate('authority');
const trust = { ca: authority.pem.cert, agent: false };
const principals = [
  { name: 'till', tenant: 'acme', commonName: 'till-7' },
  { name: 'shop', token: 'shop-secret' },
];

function start(t, more, legacyTimeouts) {
  const { certFile, keyFile } = certificate('first', authority);
  const tls = { certFile, keyFile, caFile: authority.certFile, ...more };
  return startGated(
    t,
    { principals },
    {},
    { wsPort: 0, tcpPort: 0, grpcPort: 0, runtime: { tls, legacyTimeouts } },
  ).then((mesh) => ({
    ...mesh,
    tls,
  }));
}

async function poll({ url }, options) {
  const [response] = await once(
    get(`${url}/events/poll?clientId=c&timeoutMs=0`, { ...trust, ...options }),
    'response',
  );
  return {
    status: response.statusCode,
    server: response.socket.getPeerCertificate().subject.CN,
    done: response.resume(),
  };
}

/** The codes of a TCP hello and of a gRPC publish. */
async function legacyCodes(t, server, tls, token = '') {
  const grpc = grpcClient(t, { ...server, tls }, 'A');
  return [
    (await tcpClient(t, { ...server, tls }, { token })).hello.code,
    codeOf(await grpc.call('publish', protoEvent({ subject: 't', token }, 'x'))),
  ];
}

t.test('the TCP and gRPC ports use TLS, with the same certificates', async (t) => {
  const { server, tls, logs } = await start(t);
  const { ca } = trust;
  const till = { ca, ...certificate('till-7', authority).pem };
  t.strictSame(await legacyCodes(t, server, { ca }, 'shop-secret'), [0, 0]);
  t.strictSame(await legacyCodes(t, server, till), [0, 0]);
  t.strictSame(await legacyCodes(t, server, { ca }), [2, 20]);
  t.strictSame(await legacyCodes(t, server, { ca, ...certificate('till-7').pem }), [2, 20]);

  const plain = await tcpSocket(t, server);
  plain.send('HELLO_REQUEST', {});
  await plain.closed;
  await t.rejects(grpcClient(t, server, 'A').call('publish', protoEvent({}, 'x')), /UNAVAILABLE/);
  const warned = () => logs.filter(({ msg }) => /tls\.plaintext/.test(msg)).map(({ port }) => port);
  await eventually(() => warned().length === 2);
  t.strictSame(warned(), ['tcp', 'grpc']);

  const other = certificate('other');
  const renewed = certificate('second', other);
  for (const file of ['certFile', 'keyFile']) copyFileSync(renewed[file], tls[file]);
  await server.reload();
  t.strictSame(await legacyCodes(t, server, { ...till, ca: other.pem.cert }), [0, 0]);

  tls.caFile = undefined;
  await t.rejects(server.reload(), /caFile/);
});

t.test('a port that is named stays without TLS, and a silent handshake times out', async (t) => {
  const { server } = await start(t, { plaintext: ['grpc'] }, { helloMs: 1000 });
  const message = protoEvent({ subject: 't', token: 'shop-secret' }, 'x');
  t.equal(codeOf(await grpcClient(t, server, 'A').call('publish', message)), 0);
  await t.resolves((await tcpSocket(t, server)).closed);
});

t.test('no port without TLS is opened beside required client certificates', async (t) => {
  const { certFile, keyFile } = certificate('first', authority);
  const tls = { certFile, keyFile, caFile: authority.certFile, requireClientCertificate: true };
  for (const name of ['tcp', 'grpc'])
    await t.rejects(
      startGated(
        t,
        {},
        {},
        { [`${name}Port`]: 0, runtime: { tls: { ...tls, plaintext: [name] } } },
      ),
      {
        code: 'INVALID_CONFIG',
        message: /plaintext would get around/,
      },
    );
});

t.test('a certificate of the authority is a credential, and no other is', async (t) => {
  const { server, tls } = await start(t);
  t.match(server.url, /^https:/);
  const till = certificate('till-7', authority).pem;
  t.equal((await poll(server, till)).status, 200);
  t.equal((await poll(server, certificate('till-7').pem)).status, 401, 'one that signs itself');
  t.equal(
    (await poll(server, certificate('till-8', authority).pem)).status,
    401,
    'one of another name',
  );
  t.equal((await poll(server)).status, 401, 'none');
  t.equal(
    (await poll(server, { headers: { authorization: 'shop-secret' } })).status,
    200,
    'a token instead',
  );

  const socket = new WebSocket(`wss://127.0.0.1:${server.wsPort}/events/stream?clientId=c`, {
    ...trust,
    ...till,
  });
  await t.resolves(once(socket, 'open'), 'the further ports have TLS too');
  socket.terminate();

  const renewed = certificate('second', authority);
  for (const file of ['certFile', 'keyFile']) copyFileSync(renewed[file], tls[file]);
  await server.reload();
  t.match(await poll(server, till), { status: 200, server: 'second' });
});

t.test('a client certificate can be required', async (t) => {
  const { server } = await start(t, { requireClientCertificate: true });
  await t.rejects(poll(server, { headers: { authorization: 'shop-secret' } }));
  const till = { ca: trust.ca, ...certificate('till-7', authority).pem };
  t.equal((await poll(server, till)).status, 200);
  t.strictSame(await legacyCodes(t, server, till), [0, 0]);
  const without = { ...server, tls: { ca: trust.ca } };
  await t.resolves((await tcpSocket(t, without)).closed);
  await t.rejects(grpcClient(t, without, 'A').call('publish', protoEvent({}, 'x')), /UNAVAILABLE/);
});

t.test('a connection that never shakes hands does not hold up a stop', async (t) => {
  const { server } = await start(t);
  const silent = connect(server.port, '127.0.0.1')
    .on('error', () => {})
    .resume();
  await poll(server);
  void server.close();
  await t.resolves(eventually(() => silent.closed));
});

t.test('files that do not fit are refused at the start', async (t) => {
  await t.rejects(start(t, { keyFile: authority.keyFile }), {
    code: 'INVALID_CONFIG',
    message: /runtime\.tls/,
  });
  await t.rejects(start(t, { caFile: undefined, requireClientCertificate: true }), {
    message: /needs caFile/,
  });
});
