import { cpSync } from 'node:fs';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { startNatsCluster } from '../../scripts/cluster/nats-servers.js';
import { failsWith, run } from '../cli/support.js';
import { scrape, startCollector, traceparentOf } from '../observability/support.js';
import { idsOf, PRINCIPALS, statusOf } from '../security/gate/support.js';
import { event } from '../support/api.js';
import { persist, spawnNodes } from '../support/cluster.js';
import { scratchFolder } from '../support/folders.js';
import { requireNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';

const command = requireNats(t);
const CLUSTER = 'production';

async function startOn(folder, options) {
  const servers = await startNatsCluster(command, folder);
  t.teardown(() => Promise.all(servers.map((server) => server.kill())));
  const { nodes } = await spawnNodes(t, {
    urls: servers.map(({ url }) => url),
    cluster: CLUSTER,
    ...options,
  });
  return { servers, nodes };
}

const collector = await startCollector(t);
const store = scratchFolder();
const { servers, nodes } = await startOn(store, {
  env: { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url, ACTORMESH_RUNTIME_TRACING_SAMPLE_RATIO: '0' },
});
const setRules = (rules) => nodes[0].api.admin('PUT', '/gate', rules);
const [a, b, c] = nodes.map(({ api }) => api.as('shop-secret'));

t.test('rules, tickets and the owners of client ids hold on every node at once', async (t) => {
  const anonymous = await nodes[2].api.sse('/events/tail?topic=t');
  await setRules({ principals: PRINCIPALS });
  t.equal(await statusOf(nodes[1].api.poll('c')), 401);
  await eventually(() => anonymous.isEnded);
  await a.subscribe('mine', 'orders');
  t.equal(await statusOf(nodes[1].api.as('billing-secret').poll('mine')), 403);
  const { ticket } = await b.ok('POST', '/events/ticket', { clientId: 'mine' });
  t.equal(await statusOf(nodes[2].api.as(ticket).poll('mine')), 200);
});

t.test('a trace goes from the node that took the event to the one that delivers it', async (t) => {
  await b.ok('POST', '/events/publish?topic=orders', event('kept'), {
    headers: { traceparent: traceparentOf('a') },
  });
  await c.receive('mine', 1);
  await eventually(() => collector.spans.length === 2);
  const [delivered, published] = collector.spans.toSorted((x, y) => x.name.localeCompare(y.name));
  t.equal(delivered.parentSpanId, published.spanId);
  t.strictSame(
    [published, delivered].map(({ resource }) => resource['service.instance.id']),
    ['b', 'c'],
  );
});

t.test(
  'each subscription is in the metrics of one node, and the overview has all nodes',
  async (t) => {
    await a.publish('orders', event('waiting'));
    const all = await Promise.all(nodes.map(({ api }) => scrape(api)));
    const backlogs = all.flatMap((metrics) =>
      [...metrics].filter(([name]) => name.startsWith('actormesh_subscription_backlog')),
    );
    t.strictSame(
      backlogs.map(([, value]) => value),
      [1],
    );
    const overview = await nodes[2].api.admin('GET', '/overview?tenant=acme');
    t.strictSame(Object.fromEntries(overview.nodes.map(({ id, published }) => [id, published])), {
      a: 1,
      b: 1,
      c: 0,
    });
  },
);

t.test('the nodes share the quotas', async (t) => {
  await setRules({ quotas: { acme: { CONNECTIONS: 2, THROUGHPUT: 5 } } });
  const tails = [await a.sse('/events/tail?topic=t'), await b.sse('/events/tail?topic=t')];
  await eventually(async () => (await statusOf(c.poll('p'))) === 429);
  for (const tail of tails) tail.close();
  await eventually(async () => (await statusOf(c.poll('p'))) === 200);

  await a.publish(
    't',
    range(1000).map((id) => event(id)),
  );
  for (const other of [b, c]) {
    const waitMs = async () =>
      (await other.request('POST', '/events/publish?topic=t', event(0))).body.retryAfterMs;
    await t.resolves(
      eventually(async () => (await waitMs()) === 60_000),
      "one node's debt is everyone's",
    );
  }
  await setRules({ quotas: {} });
});

t.test(
  'the procedure for a backup brings a cluster back on other servers and empty nodes',
  async (t) => {
    failsWith(
      t,
      await run(['backup', scratchFolder(), '--data', nodes[0].data]),
      /belongs to a cluster node/,
    );
    await a.publish('orders', event('local'), { durability: 'local' });
    await eventually(async () => (await scrape(a)).get('actormesh_mailbox_depth') === 0);
    for (const node of nodes) t.equal(await node.kill('SIGTERM'), 0);
    await Promise.all(servers.map((server) => server.kill('SIGTERM')));
    const copy = scratchFolder();
    cpSync(store, copy, { recursive: true });

    const [restored] = (await startOn(copy, { count: 1 })).nodes;
    t.equal(await statusOf(restored.api.poll('mine')), 401, 'with its rules');
    const entries = await persist(() => restored.api.as('shop-secret').receive('mine', 2));
    t.strictSame(idsOf(entries).sort(), ['local', 'waiting']);
  },
);
