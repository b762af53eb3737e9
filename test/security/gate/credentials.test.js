import { generateKeyPairSync, hash } from 'node:crypto';
import { inspect } from 'node:util';
import { connect as connectTcp } from 'node:net';
import { exportJWK, SignJWT, UnsecuredJWT } from 'jose';
import t from 'tap';
import { connect } from '../../../dist/src/client/index.js';
import { closedUrl, scratchFile, sendJson, startStub } from '../../cli/support.js';
import { event } from '../../support/api.js';
import { eventually } from '../../support/wait.js';
import { closeOf, idsOf, PRINCIPALS, startGated, statusOf } from './support.js';

const SECRET = 'a secret of at least thirty-two characters';
const CLAIMS = { sub: 'service', tenant: 'acme', aud: 'mesh' };
const inSeconds = (seconds) => Math.floor(Date.now() / 1000) + seconds;
const signed = (claims, key = Buffer.from(SECRET), header = { alg: 'HS256' }) =>
  new SignJWT({ exp: inSeconds(600), ...CLAIMS, ...claims }).setProtectedHeader(header).sign(key);
const tryToPublish = (caller) => statusOf(caller.publish('t', event(1)));

const seen = [];
const filters = [{ check: (context) => void seen.push(context) }];
const hashed = {
  name: 'hashed',
  tenant: 'acme',
  tokenSha256: hash('sha256', 'never written down').toUpperCase(),
};
const gate = {
  principals: [...PRINCIPALS, hashed],
  jwt: { secret: SECRET, audience: 'mesh', rolesClaim: 'realm.roles' },
};
const { server, api, shop, operator } = await startGated(t, gate, { filters });

t.test('a token counts with or without Bearer, and may be configured as a hash', async (t) => {
  const statusWith = async (authorization) =>
    (await api.request('POST', '/events/publish?topic=t', event(1), { headers: { authorization } }))
      .status;
  for (const good of [
    'shop-secret',
    'Bearer shop-secret',
    'bearer  shop-secret',
    'never written down',
  ])
    t.equal(await statusWith(good), 202, good);
  for (const bad of ['shop-secre', 'Bearer', hashed.tokenSha256])
    t.equal(await statusWith(bad), 401, bad);
});

t.test('a JWT names the tenant, the principal, its roles and its scopes', async (t) => {
  const token = await signed({ realm: { roles: ['writer'] }, scope: 'a b' });
  const traceparent = `00-${'1'.repeat(32)}-${'2'.repeat(16)}-01`;
  await api.as(token).ok('POST', '/events/publish?topic=t', event(1), { headers: { traceparent } });
  const context = seen.at(-1);
  t.strictSame(
    JSON.parse(JSON.stringify(context)).credential,
    undefined,
    'the credential is not logged with it',
  );
  for (const logged of [JSON.stringify(context), inspect(context, { depth: Infinity })])
    t.notOk(logged.includes(token), 'nor is it in any of its fields');
  t.match(context, {
    tenant: 'acme',
    principal: 'service',
    roles: ['writer'],
    scopes: ['a', 'b'],
    remoteAddress: '127.0.0.1',
    source: 'http',
    trace: traceparent,
    quotaKey: 'acme',
    operation: 'PUBLISH',
  });
  t.equal(context.credential, `Bearer ${token}`);
  t.throws(() => (context.tenant = 'globex'), TypeError);
  t.throws(() => context.roles.push('admin'), TypeError);
});

t.test('a JWT that is wrong in any way is refused', async (t) => {
  const tokens = {
    expired: await signed({ exp: inSeconds(-60) }),
    'without an end': await signed({ exp: undefined }),
    'for another audience': await signed({ aud: 'other' }),
    'without a tenant': await signed({ tenant: undefined }),
    'with a path for a tenant': await signed({ tenant: 'a/b' }),
    'of another key': await signed({}, Buffer.from(`${SECRET}!`)),
    unsigned: new UnsecuredJWT({ ...CLAIMS, exp: inSeconds(600) }).encode(),
  };
  for (const [name, token] of Object.entries(tokens))
    t.equal(await tryToPublish(api.as(token)), 401, name);
});

t.test('a stream ends when its JWT does', async (t) => {
  // Five seconds are allowed for clocks that differ.
  const socket = await api
    .as(await signed({ exp: inSeconds(-1) }))
    .socket('/events/stream?clientId=brief');
  t.strictSame(await closeOf(socket), [1008, 'UNAUTHORIZED']);
});

t.test('a slow credential is not overtaken by the publishes pipelined behind it', async (t) => {
  await shop.subscribe('order', 'pipelined');
  const tokens = [await signed({ sub: 'never seen before' }), 'shop-secret', 'shop-secret'];
  const requests = tokens.map((token, index) => {
    const body = JSON.stringify(event(index, { partitionkey: 'k' }));
    return `POST /events/publish?topic=pipelined HTTP/1.1\r\nhost: x\r\nauthorization: ${token}\r\ncontent-length: ${body.length}\r\n\r\n${body}`;
  });
  const socket = connectTcp(server.port, '127.0.0.1').resume();
  t.teardown(() => socket.destroy());
  socket.write(requests.join(''));
  t.strictSame(idsOf(await shop.receive('order', 3)), ['0', '1', '2']);
});

t.test('keys come from a file or from a JWKS', async (t) => {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const pem = publicKey.export({ type: 'spki', format: 'pem' });
  const keys = [{ ...(await exportJWK(publicKey)), kid: 'one' }];
  const issuer = await startStub(t, (_, __, response) => sendJson(response, 200, { keys }));
  const good = await signed({}, privateKey, { alg: 'ES256', kid: 'one' });
  for (const jwt of [{ publicKeyFile: scratchFile('key.pem', pem) }, { jwksUrl: issuer.url }]) {
    const own = (await startGated(t, { jwt: { ...jwt, audience: 'mesh' } })).api;
    t.equal(await tryToPublish(own.as(good)), 200);
    t.equal(
      await tryToPublish(own.as(await signed({}, Buffer.from(pem)))),
      401,
      'the public key is no secret',
    );
  }
  const cutOff = await startGated(t, { jwt: { jwksUrl: await closedUrl(t), audience: 'mesh' } });
  t.equal(
    await tryToPublish(cutOff.api.as(good)),
    503,
    "a key server that is away is not the token's fault",
  );
});

t.test("a program's own filter can name callers", async (t) => {
  const authenticate = async ({ credential }) =>
    credential === 'Bearer mine' ? { tenant: 'own', principal: 'me' } : undefined;
  const own = await startGated(t, { principals: undefined }, { filters: [{ authenticate }] });
  t.equal(await tryToPublish(own.api), 401, 'which closes the gate');
  t.equal(await tryToPublish(own.api.as('mine')), 200);
  t.match(await own.operator.ok('GET', '/admin/topics?tenant=own'), [{ name: 't' }]);
});

const ticketFor = async (scope, caller = shop) =>
  (await caller.ok('POST', '/events/ticket', scope)).ticket;

t.test('a ticket opens what it names, and nothing else', async (t) => {
  await shop.subscribe('page', 'feed');
  await shop.subscribe('other', 'feed');
  await shop.publish('feed', event('news'));
  const ticket = await ticketFor({ topic: 'feed', clientId: 'page' });
  const tail = await api.sse(`/events/tail?topic=feed&from=earliest&ticket=${ticket}`);
  t.teardown(tail.close);
  await eventually(() => tail.messages.length === 1);
  const holder = api.as(ticket);
  t.strictSame(idsOf(await holder.receive('page', 1)), ['news']);

  const tries = {
    'another topic': () => holder.ok('GET', '/events/tail?topic=t'),
    'another client': () => holder.poll('other'),
    "another client's ack": async () => holder.ack(await shop.receive('other', 1, { ack: false })),
    'a group': () => holder.subscribe('page', 'feed', { group: 'other' }),
    'a change of options': () => holder.subscribe('page', 'feed', { update: true }),
    'a publish': () => holder.publish('feed', event(2)),
    'another ticket': () => ticketFor({ topic: 'feed' }, holder),
  };
  for (const [name, attempt] of Object.entries(tries))
    t.equal(await statusOf(attempt()), 403, name);
  t.equal(
    await statusOf(api.as(await ticketFor({ topic: 'feed' }, operator)).ok('GET', '/admin/topics')),
    401,
  );
});

t.test(
  'a ticket cannot be altered, and expires, though what it has opened stays open',
  async (t) => {
    const [prefix, claims, mac] = (await ticketFor({ topic: 'feed' })).split('.');
    const altered = Buffer.from(
      Buffer.from(claims, 'base64url').toString().replace('feed', 'fees'),
    ).toString('base64url');
    t.equal(
      await statusOf(api.ok('GET', `/events/tail?topic=fees&ticket=${prefix}.${altered}.${mac}`)),
      401,
    );

    const ticket = await ticketFor({ topic: 'brief', publish: true, ttlMs: 2000 });
    const tail = await api.sse(`/events/tail?topic=brief&ticket=${ticket}`);
    t.teardown(tail.close);
    await eventually(async () => (await statusOf(api.as(ticket).publish('brief', []))) === 401);
    await operator.ok('PUT', '/admin/gate', { quotas: {} });
    await shop.publish('brief', event('later'));
    await t.resolves(eventually(() => tail.messages.length === 1));
  },
);

t.test('the client takes a token or a ticket, and hears of a refusal at once', async (t) => {
  const ticket = await ticketFor({ topic: 'chat', clientId: 'tab', publish: true });
  class Headless extends (await import('ws')).WebSocket {
    constructor(url, protocol) {
      super(url, protocol);
    }
  }
  const page = connect({ url: server.url, token: () => ticket, WebSocket: Headless });
  t.teardown(() => page.close());
  const heard = [];
  await page.consume({ topic: 'chat', clientId: 'tab' }, ({ id }) => heard.push(id));
  await page.publish('chat', event('hello'));
  await eventually(() => heard.length === 1);
  await t.rejects(page.publish('other', event(1)), { code: 'FORBIDDEN' });

  const unknown = connect({ url: server.url, token: 'wrong' });
  t.teardown(() => unknown.close());
  await t.rejects(unknown.publish('chat', event(1)), { code: 'UNAUTHORIZED' });
});
