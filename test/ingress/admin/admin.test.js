import t from 'tap';
import { ADMIN_TOKEN, event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { AS_ADMIN, hasTopic, idsOf, isRefused } from '../support.js';

const { api, logs } = await startMesh(t, { security: { gate: { egressAllow: ['127.0.0.1'] } } });

const admin = (method, path, body) => api.request(method, `/admin${path}`, body, AS_ADMIN);

t.test('health needs no token', async (t) => {
  t.strictSame(await api.ok('GET', '/healthz'), { status: 'ok' });
  t.strictSame(await api.ok('GET', '/readyz'), { status: 'ready' });
  t.equal((await fetch(`${api.url}/readyz`, { method: 'HEAD' })).status, 200);
  t.strictSame(await api.ok('GET', '/admin/health'), { status: 'UP', pendingDeliveries: 0 });
  await api.subscribe('health', 'health');
  await api.publish('health', event(1));
  await api.receive('health', 1, { ack: false });
  t.has(await api.ok('GET', '/admin/health'), { pendingDeliveries: 1 });
});

t.test('every other admin route is 401 before any validation', async (t) => {
  const { paths } = await api.ok('GET', '/openapi.json');
  const routes = Object.entries(paths)
    .filter(([path]) => path.startsWith('/admin/') && path !== '/admin/health')
    .flatMap(([path, item]) => Object.entries(item).map((entry) => [path, ...entry]));
  t.ok(routes.length >= 15);
  for (const [path, , { security }] of routes) t.strictSame(security, [{ adminToken: [] }], path);

  const unrouted = [
    ['/admin/nothing', 'get'],
    ['/admin/topics', 'post'],
    ['/admin/topics/%zz', 'get'],
    ['/%61dmin/topics', 'get'],
  ];
  const credentials = [undefined, 'Bearer wrong', `Bearer ${ADMIN_TOKEN}x`, ADMIN_TOKEN];
  for (const [path, method] of [...routes, ...unrouted]) {
    const answers = new Set();
    for (const authorization of credentials) {
      const { status, body, headers } = await api.request(
        method.toUpperCase(),
        path.replace(/\{\w+\}/g, 'bad*'),
        method === 'get' ? undefined : '{not json',
        { headers: authorization && { authorization } },
      );
      answers.add(`${status} ${body.code} ${headers.get('www-authenticate')}`);
    }
    t.strictSame([...answers], ['401 UNAUTHORIZED Bearer'], `${method} ${path}`);
  }
});

t.test('a topic is the same by any name that can be escaped', async (t) => {
  for (const name of ['orders/eu/paid', '100%', '%2F', 'a b?c#d;e', 'é🌎', 'é'.repeat(127)]) {
    const path = `/topics/${encodeURIComponent(name)}`;
    await api.publish(name, event(1));
    t.has(await api.admin('GET', path), { name, events: 1 });
    t.strictSame(await api.admin('DELETE', path), { status: 'deleted' });
    t.notOk(await hasTopic(api, name));
    for (const method of ['GET', 'DELETE']) {
      isRefused(t, await admin(method, path), 404, 'TOPIC_NOT_FOUND', /there is no topic/);
    }
  }
});

t.test('PUT merges, and refuses to change partitions', async (t) => {
  const put = (settings) => api.admin('PUT', '/topics/merged', settings);
  const defaults = { partitions: 4, retentionMs: 7 * 24 * 3_600_000, retentionBytes: null };
  t.hasStrict(await put(), defaults);
  t.hasStrict(await put({ retentionBytes: 5000 }), { ...defaults, retentionBytes: 5000 });
  const merged = { partitions: 4, retentionMs: null, retentionBytes: 5000 };
  t.hasStrict(await put({ partitions: 4, retentionMs: null }), merged);

  const refused = await admin('PUT', '/topics/merged', { partitions: 8, retentionMs: 1 });
  isRefused(t, refused, 409, 'TOPIC_CONFLICT', /partitions is 4 and cannot change/);
  t.hasStrict(
    (await api.admin('GET', '/topics')).find(({ name }) => name === 'merged'),
    merged,
  );
});

t.test('deleting a topic keeps its subscriptions, and voids their deliveries', async (t) => {
  const id = await api.subscribe('keeper', 'kept', { maxAttempts: 3 });
  await api.publish('kept', event('old'));
  const [{ deliveryId }] = await api.receive('keeper', 1, { ack: false });
  await api.admin('DELETE', '/topics/kept');
  t.has(await api.admin('GET', `/subscriptions/${id}`), { maxAttempts: 3, backlog: 0 });

  await api.admin('PUT', '/topics/kept', { partitions: 2 });
  await api.publish('kept', event('new'));
  isRefused(
    t,
    await api.request('POST', '/events/ack', { deliveryId }),
    409,
    'DELIVERY_STALE',
    /fenced/,
  );
  t.strictSame(await api.ack({ deliveryId }), { status: 'acked', stale: [deliveryId] });
  t.strictSame(idsOf(await api.receive('keeper', 1)), ['new']);
});

t.test('a subscription is listed, changed and deleted', async (t) => {
  const subscriptionId = await api.subscribe('a', 'listed/+', { group: 'g', maxAttempts: 3 });
  await api.subscribe('b', 'listed/+', { group: 'g' });
  const listed = await api.admin('GET', '/subscriptions?topic=listed/one');
  t.equal(listed.length, 1);
  t.has(listed[0], { subscriptionId, topic: 'listed/+', mode: 'LOAD_BALANCE', group: 'g' });
  t.strictSame(listed[0].members.toSorted(), ['a', 'b']);

  const path = `/subscriptions/${subscriptionId}`;
  t.has(await api.admin('PUT', path, { ordering: 'none' }), { ordering: 'none', maxAttempts: 3 });
  await api.admin('DELETE', path);
  for (const request of [
    ['GET', path],
    ['PUT', path, {}],
    ['DELETE', path],
    ['POST', `${path}/seek`, { to: 'earliest' }],
    ['POST', `${path}/pause`],
    ['POST', `${path}/resume`],
  ]) {
    isRefused(t, await admin(...request), 404, 'SUBSCRIPTION_NOT_FOUND', /subscription/);
  }
});

t.test("no answer or log line shows a webhook's secrets or header values", async (t) => {
  const secret = Buffer.from('a signing key of enough length').toString('base64');
  const webhook = {
    url: `${api.url}/never-called`,
    secrets: [`whsec_${secret}`],
    headers: { 'x-api-key': 'hunter2' },
  };
  const id = await api.subscribe('hook', 'hook', { webhook });
  const subscribe = (body) => api.request('POST', '/events/subscribe', body);
  const again = (fields) => ({
    clientId: 'hook',
    topic: 'hook',
    webhook: { ...webhook, ...fields },
  });
  const responses = [
    await admin('GET', `/subscriptions/${id}`),
    await admin('GET', '/subscriptions'),
    await admin('PUT', `/subscriptions/${id}`, { maxAttempts: 2 }),
    await admin('POST', `/subscriptions/${id}/pause`),
    await subscribe(again({ timeoutMs: 5 })),
    await subscribe(again({ secrets: [`${secret}!`] })),
    await subscribe(again({ headers: { 'x-api-key': 'hunter2\n' } })),
    await subscribe('{"key": hunter2}'),
  ];
  t.strictSame(
    responses.map(({ status }) => status),
    [200, 200, 200, 200, 409, 400, 400, 400],
  );
  t.strictSame(responses[0].body.webhook, {
    url: `${api.url}/…`,
    secretCount: 1,
    headerNames: ['x-api-key'],
  });
  const shown = JSON.stringify([responses.map(({ text }) => text), logs]);
  t.notMatch(shown, secret);
  t.notMatch(shown, 'hunter2');
});
