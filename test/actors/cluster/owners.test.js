import t from 'tap';
import { inboxOf, reply, send } from '../../agents/support.js';
import { startEndpoint } from '../../delivery/webhook/endpoint.js';
import { statusOf } from '../../security/gate/support.js';
import { event } from '../../support/api.js';
import { ownerOfSubscription, spawnNodes } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';
import { eventually } from '../../support/wait.js';

const { urls } = await startNats(t);
const principals = ['shop', 'billing'].map((name) => ({ name, tenant: 'default', token: name }));
const env = {
  ACTORMESH_SECURITY_GATE_EGRESS_ALLOW: '127.0.0.1',
  ACTORMESH_SECURITY_GATE_PRINCIPALS: JSON.stringify(principals),
};
const { nodes } = await spawnNodes(t, { urls, env });

t.test('an unsubscribe through any node ends the requests of the node that sends', async (t) => {
  const endpoint = await startEndpoint(t);
  const webhook = { url: endpoint.url };
  const id = await nodes[0].api.as('shop').subscribe('hook', 'hooked', { webhook });
  const sender = await ownerOfSubscription(nodes, id);
  const { api } = nodes.find((node) => node !== sender);
  const shop = api.as('shop');
  const report = () => api.admin('GET', `/subscriptions/${id}`);
  await shop.publish('hooked', event('before'));
  await eventually(async () => (await report()).backlog === 0);

  await shop.ok('POST', '/events/unsubscribe', { clientId: 'hook' });
  await shop.publish('hooked', event('after'));
  t.has(await report(), { webhook: null, backlog: 1, inFlight: 0 });
  t.strictSame(endpoint.ids(), ['before']);
  await shop.subscribe('hook', 'hooked', { webhook });
  t.has(await endpoint.received(2), [{ id: 'before' }, { id: 'after' }]);
});

t.test("every node knows an agent's owner as soon as it is registered", async (t) => {
  const register = ({ api }, token) =>
    statusOf(api.as(token).ok('POST', '/a2a/agent-card', { name: 'a' }));
  await register(nodes[0], 'shop');
  for (const node of nodes.toReversed()) {
    const join = (token) => statusOf(node.api.as(token).subscribe(token, inboxOf('a')));
    t.strictSame([await join('shop'), await join('billing')], [200, 403]);
    t.equal(await register(node, 'billing'), 403);
  }
  const taskid = await send(nodes[1].api.as('billing'), 'a');
  const answer = async (token) =>
    (await reply(nodes[2].api.as(token), { taskid, taskepoch: 1 }, 'completed')).status;
  t.strictSame([await answer('billing'), await answer('shop')], [403, 200]);
});
