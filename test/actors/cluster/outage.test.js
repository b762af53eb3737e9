import t from 'tap';
import { event } from '../../support/api.js';
import { persist, settled, spawnNodes } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';

const { servers, urls } = await startNats(t);
// Without the deduplication window, only the senders' sequences can keep a forwarded event from repeating.
const env = {
  ACTORMESH_RUNTIME_LIMITS_RETRY_WINDOW_MS: '1',
  ACTORMESH_RUNTIME_ASK_TIMEOUT_MS: '120000',
};
const { nodes } = await spawnNodes(t, { urls, env, count: 2 });
const [a, b] = nodes.map(({ api }) => api);

t.test('while NATS is down, local publishes are taken and others refused', async (t) => {
  await a.subscribe('reader', 'orders');
  await a.publish('orders', event('before', { partitionkey: 'k' }));
  await Promise.all(servers.map((server) => server.kill()));

  // The time-out of a request is two minutes here, so an answer within the signal's is no time-out.
  for (const api of [a, b]) {
    for (const topic of ['orders', 'unknown']) {
      const signal = AbortSignal.timeout(20_000);
      const refusal = await api.request(
        'POST',
        `/events/publish?topic=${topic}`,
        event('refused'),
        { signal },
      );
      t.strictSame([refusal.status, refusal.headers.get('retry-after')], [503, '1']);
    }
    t.equal((await api.request('GET', '/readyz')).status, 200);
  }
  const ids = Array.from({ length: 20 }, (_, index) => `local-${index}`);
  for (const id of ids) {
    const receipt = await a.publish('orders', event(id, { partitionkey: 'k' }), {
      durability: 'local',
    });
    t.strictSame(receipt, { status: 'accepted' });
  }
  await b.publish('born-offline', event('first'), { durability: 'local' });

  for (const server of servers) server.start();
  await Promise.all(servers.map((server) => server.healthy()));
  await settled(nodes);
  await persist(() => b.subscribe('newcomer', 'born-offline'));
  t.equal((await persist(() => b.receive('newcomer', 1)))[0].event.id, 'first');

  const entries = await b.receive('reader', 21);
  t.strictSame(
    entries.map((entry) => entry.event.id),
    ['before', ...ids],
  );
  await a.admin('POST', '/cluster/drain');
  t.equal(
    (await b.admin('GET', '/topics/orders')).events,
    21,
    'the mailbox is empty, and nothing came twice',
  );
});
