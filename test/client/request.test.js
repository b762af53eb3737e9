import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { brokenUrl, clientOf, numbered, relayTo, stored } from './support.js';

const { api } = await startMesh(t);

t.test('a request gets its reply, through the node that works', async (t) => {
  const { mesh } = clientOf(t, [await brokenUrl(t), api.url]);
  await mesh.consume({ topic: 'double', group: 'g' }, (request) =>
    mesh.reply(request, numbered(Uint8Array.of(request.data * 2))),
  );
  t.strictSame((await mesh.request('double', numbered(21))).data, Uint8Array.of(42));
  const text = ' { "specversion":"1.0","id":"a","source":"s","type":"t","data":4}';
  t.strictSame((await mesh.request('double', text)).data, Uint8Array.of(8));
});

t.test('a request that is retried is stored once', async (t) => {
  const relay = await relayTo(t, api.url);
  const { mesh } = clientOf(t, relay.url);
  await api.subscribe('responder', 'retried');
  let answer;
  void mesh.request('retried', numbered(1)).then((reply) => (answer = reply));
  const [{ event }] = await api.receive('responder', 1);
  relay.cut();
  // A reply that comes before the retry is lost with the first connection.
  await eventually(() => mesh.reply(event, numbered(2)).then(() => answer));
  t.equal(answer.data, 2);
  t.equal((await stored(api, 'retried')).length, 1);
});

t.test('a request ends with its time, its signal or the client', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await t.rejects(mesh.request('nobody', numbered(0), { timeoutMs: 50 }), {
    code: 'REPLY_TIMEOUT',
  });
  t.equal(await mesh.reply('never-asked', numbered(1)), false);
  await t.rejects(mesh.reply(numbered(0), numbered(1)), { message: /no emcorrelationid/ });

  const stop = new AbortController();
  const aborted = mesh.request('nobody', numbered(0), { signal: stop.signal });
  stop.abort(new Error('never mind'));
  await t.rejects(aborted, { message: 'never mind' });

  const cut = t.rejects(mesh.request('nobody', numbered(0)), { message: 'this client is closed' });
  await mesh.close();
  await cut;
});

t.test("the token goes with requests and upgrades, and a proxy's error is retried", async (t) => {
  const seen = new Set();
  const proxy = createServer(({ url, headers }, response) => {
    seen.add(`${url} ${headers.authorization}`);
    response.writeHead(502).end('<html>');
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => proxy.close());
  const url = [`http://127.0.0.1:${proxy.address().port}/mesh/`, api.url];
  await clientOf(t, url, { token: 'secret' }).mesh.publish('t', numbered(0));
  await clientOf(t, url, { token: 'secret' }).mesh.reply('nobody', numbered(0));
  t.strictSame(
    [...seen],
    ['/mesh/events/stream Bearer secret', '/mesh/events/reply Bearer secret'],
  );
});
