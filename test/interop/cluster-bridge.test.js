import t from 'tap';
import { cardWhen, register, startUpstream } from '../agents/bridge/upstreams.js';
import { send, show, stream, wait } from '../agents/support.js';
import {
  chunksOf,
  open,
  prompt,
  stockAgent,
  textsOf,
} from '../ingress/eventmesh/session-support.js';
import { persist, settled, spawnNode, spawnNodes } from '../support/cluster.js';
import { startNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';

const { urls } = await startNats(t);
const env = { ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '127.0.0.1' };
const upstream = await startUpstream(t);

// The first node is alone when it takes the task, so it is known to be the holder.
const { nodes, cluster } = await spawnNodes(t, { urls, env, count: 1 });
await register(nodes[0].api, 'remote', upstream.url, { mesh: { leaseMs: 3000 } });
const id = await send(nodes[0].api, 'remote', '1 2 wait 3 4 5');
await eventually(async () => (await show(nodes[0].api, id)).output === '12');
nodes.push(
  ...(await Promise.all(['b', 'c'].map((id) => spawnNode(t, { id, urls, cluster, env })))),
);
await settled(nodes);
const [a, b, c] = nodes.map(({ api }) => api);

t.test('a session works through any node', async (t) => {
  const agent = await stockAgent(a, 'talker');
  const { sessionId } = await open(b);
  const answer = prompt(c, sessionId, { prompt: 'hi' });
  await (await agent.next()).say('ho', { done: true });
  t.strictSame(textsOf(await answer), ['ho']);
  await a.ok('POST', `/session/close/${sessionId}`);
  await t.rejects(prompt(b, sessionId, { prompt: 'hi' }), { status: 404 });

  const published = chunksOf(a, 'GET', '/session/subscribe/news');
  await b.ok('POST', '/session/publish/news', { chunk: '1' });
  await c.ok('POST', '/session/publish/news', { chunk: '2', done: true });
  t.strictSame(textsOf(await published), ['1', '2']);
});

t.test('a node that calls an A2A server is killed, and another reads on', async (t) => {
  for (const api of [a, b, c]) await cardWhen(api, 'remote', ({ status }) => status === 'online');
  await nodes[0].kill();
  upstream.proceed();

  const { output, taskEpoch } = await persist(() => wait(b, id));
  const seen = await (await stream(t, c, id, '0')).ended();
  t.strictSame([output, seen.map(([, data]) => data ?? '').join('')], ['12345', '12345']);
  t.ok(taskEpoch > 1);
  t.equal(upstream.calls.length, 1);
});
