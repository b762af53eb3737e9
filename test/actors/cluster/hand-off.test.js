import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { freePorts } from '../../../scripts/cluster/nats-servers.js';
import { ADMIN_TOKEN, event } from '../../support/api.js';
import {
  ownerOfPartition,
  ownerOfSubscription,
  persist,
  settled,
  spawnNode,
  spawnNodes,
} from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';
import { spawnCli } from '../../support/process.js';
import { eventually } from '../../support/wait.js';

const { urls } = await startNats(t);
const env = { ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '127.0.0.1' };
const { nodes, cluster } = await spawnNodes(t, { urls, env });

const othersThan = (node) => nodes.filter((other) => other !== node);
const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);

async function restart(node) {
  nodes[nodes.indexOf(node)] = await spawnNode(t, {
    id: node.id,
    data: node.data,
    urls,
    cluster,
    env,
  });
  return settled(nodes);
}

/** Runs `meanwhile` while the node is paused and the others have taken its shards. */
async function whilePaused(node, meanwhile) {
  node.child.kill('SIGSTOP');
  try {
    await settled(othersThan(node));
    return await meanwhile(othersThan(node)[0].api);
  } finally {
    node.child.kill('SIGCONT');
  }
}

async function readLog(api, topic, count) {
  const tail = await api.sse(`/events/tail?topic=${topic}&from=earliest`);
  await eventually(() => tail.messages.length >= count);
  tail.close();
  return tail.messages.map(({ event: kind, data }) => kind ?? JSON.parse(data).id);
}

t.test(
  'a partition moves away and back under a slow consumer, and no event is skipped',
  async (t) => {
    await nodes[0].api.admin('PUT', '/topics/slow', { partitions: 1 });
    const owner = await ownerOfPartition(nodes, 'slow');
    const { api } = othersThan(owner)[0];
    await api.subscribe('slow', 'slow', { maxInFlight: 3 });
    const publish = (from, to) =>
      api.publish(
        'slow',
        range(from, to).map((id) => event(id, { partitionkey: 'k' })),
      );
    const stream = await api.sse('/events/stream?clientId=slow');
    t.teardown(stream.close);
    const entries = () => stream.messages.map(({ data }) => JSON.parse(data));
    let acked = 0;
    const consume = async (count) => {
      for (const end = acked + count; acked < end; acked++)
        await api.ack(await eventually(() => entries()[acked]));
    };

    await publish(0, 20);
    await consume(5);
    const before = await settled(nodes);
    t.equal(await owner.kill('SIGTERM'), 0);
    const during = await settled(othersThan(owner));
    await publish(20, 40);
    await consume(10);
    const after = await restart(owner);
    await publish(40, 60);
    await consume(45);

    t.strictSame(
      entries().map(({ offset, attempt }) => [offset, attempt]),
      range(0, 60).map((offset) => [offset, 1]),
    );
    const stayed = ({ shards }) =>
      shards.filter(({ shard }) => before.shards[shard].node !== owner.id);
    t.strictSame(stayed(during), stayed(before), "only the leaver's shards move");
    t.strictSame(stayed(after), stayed(before), "only the joiner's shards move");
    t.strictSame(
      after.shards.map(({ node }) => node),
      before.shards.map(({ node }) => node),
    );
  },
);

t.test('a topic is deleted and re-created while its old owner is paused', async (t) => {
  await nodes[0].api.admin('PUT', '/topics/reborn', { partitions: 1 });
  const owner = await ownerOfPartition(nodes, 'reborn');
  await owner.api.publish('reborn', [event('old-1'), event('old-2')]);

  const { late } = await whilePaused(owner, async (api) => {
    await persist(() => api.admin('DELETE', '/topics/reborn'));
    await persist(() => api.admin('PUT', '/topics/reborn', { partitions: 1 }));
    await persist(() => api.publish('reborn', event('new')));
    // It is in the paused node's socket, to be read while that still believes in the old topic.
    return { late: persist(() => owner.api.publish('reborn', event('late'))) };
  });
  t.match(await late, { offset: 1 });
  await settled(nodes);
  t.strictSame(await readLog(owner.api, 'reborn', 2), ['new', 'late']);
});

t.test('a partition that has been idle past its retention still fences', async (t) => {
  await nodes[0].api.admin('PUT', '/topics/idle', { partitions: 1, retentionMs: 100 });
  const owner = await ownerOfPartition(nodes, 'idle');
  await owner.api.publish('idle', event('expired'));
  await eventually(async () => (await owner.api.admin('GET', '/topics/idle')).events === 0);
  await owner.api.admin('PUT', '/topics/idle', { retentionMs: 3_600_000 });

  const { late } = await whilePaused(owner, async (api) => {
    t.match(await persist(() => api.publish('idle', event('successor'))), { offset: 1 });
    return { late: persist(() => owner.api.publish('idle', event('deposed'))) };
  });
  t.match(await late, { offset: 2 });
  await settled(nodes);
  t.strictSame(await readLog(owner.api, 'idle', 2), ['successor', 'deposed']);
});

t.test('a webhook backlog drains after its owner dies, with no request to wake it', async (t) => {
  const [port] = await freePorts(1);
  const { api } = nodes[0];
  const webhook = { url: `http://127.0.0.1:${port}/` };
  const id = await api.subscribe('hook', 'hooked', { webhook, backoffMs: 50, maxBackoffMs: 200 });
  await api.publish(
    'hooked',
    range(0, 30).map((own) => event(own)),
  );
  const owner = await ownerOfSubscription(nodes, id);
  await owner.kill('SIGKILL');

  const received = new Set();
  const endpoint = createServer(async (request, response) => {
    received.add(Number(JSON.parse(Buffer.concat(await request.toArray())).id));
    response.end();
  });
  await once(endpoint.listen(port, '127.0.0.1'), 'listening');
  t.teardown(() => endpoint.close().closeAllConnections());
  await eventually(() => received.size === 30);
  t.strictSame(
    [...received].sort((x, y) => x - y),
    range(0, 30),
  );
  await restart(owner);
});

t.test(
  'the next owner knows retries from 40,000 events back, though they are trimmed',
  async (t) => {
    const { api } = nodes[0];
    await api.admin('PUT', '/topics/retried', { partitions: 1, retentionMs: 1 });
    const batchOf = (from, to) => range(from, to).map((id) => event(id));
    for (const n of range(0, 8))
      await persist(() => api.publish('retried', batchOf(5000 * n, 5000 * (n + 1))));
    await eventually(async () => (await api.admin('GET', '/topics/retried')).events === 0);
    const owner = await ownerOfPartition(nodes, 'retried');
    await owner.kill();
    const [other] = othersThan(owner);
    const again = [0, 20_000, 39_999, 40_000].map((id) => event(id));
    await persist(() => other.api.publish('retried', again.slice(0, 1)));
    t.has(await other.api.publish('retried', again), { duplicates: 3 });
    await restart(owner);
  },
);

t.test('a drained node holds no shard and goes on serving', async (t) => {
  const [a, b, c] = nodes;
  const run = async (...args) => {
    const cli = spawnCli([...args, '--url', a.url, '--admin-token', ADMIN_TOKEN]);
    return { code: await cli.exited, output: cli.stdout + cli.stderr };
  };
  t.equal((await run('drain', 'c')).code, 0);
  await settled([a, b]);
  t.match((await run('cluster')).output, /^c +draining/m);
  t.match(await c.api.publish('drained', event(1)), { status: 'accepted' });

  t.strictSame(await b.api.admin('POST', '/cluster/drain'), { status: 'drained', node: 'b' });
  await settled([a]);
  await t.rejects(c.api.admin('POST', '/cluster/drain', { node: 'a' }), { code: 'LAST_NODE' });
  await t.rejects(c.api.admin('POST', '/cluster/drain', { node: 'z' }), { code: 'NODE_NOT_FOUND' });
});
