import t from 'tap';
import { Api, event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

t.test("EventMesh's admin routes answer in its forms", async (t) => {
  const { api } = await startMesh(t);
  await api.admin('PUT', '/topics/orders', { partitions: 1 });
  await api.subscribe('billing', 'orders');
  await api.subscribe('billing', 'other');
  await api.publish(
    'orders',
    ['a', 'b', 'c', 'd'].map((id) => event(id)),
  );
  const [a, b, c] = await api.receive('billing', 4, { ack: false });
  await api.ack(a);
  t.strictSame(await api.admin('GET', '/offsets?topic=orders'), { 'billing#0': 1 });
  t.strictSame(await api.admin('GET', '/clients?topic=orders'), [
    { clientId: 'billing', pending: 3 },
  ]);

  await api.nack([b, c], { deadLetter: true });
  const browse = () => api.admin('GET', '/dlq/browse?topic=orders');
  await eventually(async () => (await browse()).length === 2);
  t.strictSame(await browse(), ['b', 'c'], 'browsing takes nothing');
  t.strictSame(await api.admin('POST', '/dlq/replay?topic=orders&max=1'), {
    topic: 'orders',
    replayed: 1,
  });
  t.strictSame(await browse(), ['c']);

  t.strictSame(await api.admin('POST', '/client/reject?clientId=billing'), {
    clientId: 'billing',
    removed: 2,
  });
  t.strictSame(await api.admin('GET', '/clients'), []);
  await t.rejects(api.admin('GET', '/offsets'), {
    status: 400,
    message: /missing query param 'topic'/,
  });
});

t.test('the admin routes can have a port to themselves, and WebSockets one more', async (t) => {
  const { server, api } = await startMesh(t, { adminPort: 0, wsPort: 0 });
  const admin = new Api(server.adminUrl);
  t.not(server.adminUrl, server.url);
  t.strictSame(await admin.admin('GET', '/topics'), []);
  for (const path of ['/admin/topics', '/%61dmin/topics', '/metrics', '/console']) {
    t.equal((await api.as(server.adminToken).request('GET', path)).status, 404, path);
  }
  t.equal((await api.request('GET', '/admin/health')).status, 200);

  await api.subscribe('c', 't');
  await api.publish('t', event(1));
  const socket = await new Api(`http://127.0.0.1:${server.wsPort}`).socket(
    '/events/stream?clientId=c',
  );
  t.match(JSON.parse(await eventually(() => socket.messages[0])), { event: { id: '1' } });
  await t.rejects(startMesh(t, { adminPort: server.port }), {
    code: 'CANNOT_LISTEN',
    message: /--admin-port/,
  });
  await server.close();
  await t.rejects(admin.request('GET', '/healthz'), 'all its ports close with it');
});
