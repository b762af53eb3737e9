import t from 'tap';
import { event } from '../../support/api.js';
import { ownerOfSubscription, persist, spawnNodes } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';
import { eventually } from '../../support/wait.js';

const { servers, urls } = await startNats(t);
const { nodes } = await spawnNodes(t, { urls, count: 2 });
const listed = async () =>
  (await persist(() => nodes[0].api.admin('GET', '/subscriptions'))).map(({ group }) => group);

t.test('a consumer on any node keeps a subscription, and an outage is not idleness', async (t) => {
  const id = await nodes[0].api.subscribe('served', 'orders', { expireAfterIdleMs: 8000 });
  const owner = await ownerOfSubscription(nodes, id);
  const { api } = nodes.find((node) => node !== owner);
  const stream = await api.sse('/events/stream?clientId=served');
  await api.subscribe('abandoned', 'orders', { expireAfterIdleMs: 10_000 });
  await eventually(async () => !(await listed()).includes('abandoned'));
  t.strictSame(await listed(), ['served']);

  await Promise.all(servers.map((server) => server.kill()));
  await eventually(() => stream.isEnded, 'the node to end a stream that it cannot vouch for');
  for (const server of servers) server.start();
  await Promise.all(servers.map((server) => server.healthy()));
  const { created } = await persist(() =>
    api.ok('POST', '/events/subscribe', { clientId: 'served', topic: 'orders' }),
  );
  t.equal(created, false);
  await persist(() => api.publish('orders', event('after')));
  t.equal((await persist(() => api.receive('served', 1)))[0].event.id, 'after');
});
