import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { createEgressPolicy, EgressClient } from '../../dist/src/security/egress.js';
import { guardedFetch } from '../../dist/src/security/guarded-fetch.js';

const paths = [];
const used = new WeakSet();
const server = createServer(({ url, socket }, response) => {
  paths.push(url);
  if (url === '/once' && used.has(socket)) return socket.destroy();
  used.add(socket);
  if (url === '/cut') response.write('half', () => socket.destroy());
  else if (url !== '/silent') response.end('whole');
});
await once(server.listen(0, '127.0.0.1'), 'listening');
const lookup = (_name, _options, found) => found(null, [{ address: '127.0.0.1', family: 4 }]);
const egress = new EgressClient(createEgressPolicy(['allowed.test']), { lookup });
t.teardown(() => {
  egress.close();
  server.close();
});

async function get(host, path, signal = new AbortController().signal) {
  const url = `http://${host}:${server.address().port}${path}`;
  const request = { url, method: 'GET', headers: new Headers(), bytesMax: 100, signal };
  return (await guardedFetch(egress, request)).text();
}

t.test('a name is judged by the address that it resolves to', async (t) => {
  await t.rejects(get('other.test', '/barred'), { code: 'EGRESS_REFUSED' });
  t.equal(await get('allowed.test', '/'), 'whole');
  t.strictSame(paths, ['/']);
});

t.test('an idle connection that the server has dropped is replaced', async (t) => {
  for (let count = 0; count < 3; count++) t.equal(await get('allowed.test', '/once'), 'whole');
});

t.test('an answer that breaks off, or never comes, may have been acted on', async (t) => {
  await t.rejects(get('allowed.test', '/cut'), { mayHaveArrived: true });
  const giveUp = new AbortController();
  server.once('request', () => giveUp.abort());
  await t.rejects(get('allowed.test', '/silent', giveUp.signal), { mayHaveArrived: true });
});

t.test('an abort just as the answer ends does no harm', async (t) => {
  for (const readsMax of [0, 1, 2]) {
    const giveUp = new AbortController();
    const url = `http://allowed.test:${server.address().port}/`;
    const request = { url, method: 'GET', headers: new Headers(), bytesMax: 100 };
    const { body } = await guardedFetch(egress, { ...request, signal: giveUp.signal });
    const reader = body.getReader();
    for (let reads = 0; reads < readsMax; reads++) await reader.read();
    giveUp.abort();
    t.equal(await get('allowed.test', '/'), 'whole');
  }
});
