import t from 'tap';
import { folderWithOwners } from '../compat/owners.js';
import { startEndpoint } from '../delivery/webhook/endpoint.js';
import { allow, idsOf, startGated, statusOf } from '../security/gate/support.js';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { curlAgent, inboxOf, reply, send, show } from './support.js';

// With no ACL, an agent's inbox and card are its owner's.

const { api, shop, billing, rival, operator } = await startGated(t, { egressAllow: ['127.0.0.1'] });
const register = (caller, name, more) =>
  statusOf(caller.ok('POST', '/a2a/agent-card?tenant=acme', { name, ...more }));
const tail = async (t, caller, topic, query = '') => {
  const stream = await caller.sse(`/events/tail?from=earliest&topic=${topic}${query}`);
  t.teardown(stream.close);
  return Object.assign(stream, { status: stream.response.statusCode });
};

t.test('another principal may send tasks, and nothing else', async (t) => {
  const agent = await curlAgent(shop, 'pay', { description: 'the real one' });
  const inbox = inboxOf('pay');
  const id = await send(billing, 'pay');
  const [entry] = await shop.receive('pay', 1, { ack: false });
  const { url } = await startEndpoint(t);
  const held = { taskEpoch: 1 };
  const tries = [
    ['GET', `/events/tail?topic=${inbox}`],
    ['GET', `/events/tail?topic=${inbox}_DLQ`],
    ['GET', `/events/tail?topic=${inbox}_DLQ_DLQ`],
    ['GET', `/events/lite/poll?topic=${inbox}&lite=agent.pay`],
    ['POST', '/events/subscribe', { clientId: 'c', topic: inbox }],
    ['POST', '/events/subscribe', { clientId: 'c', topic: inbox, group: 'default' }],
    ['POST', '/events/subscribe', { clientId: 'c', topic: inbox, webhook: { url } }],
    ['POST', '/events/subscribe', { clientId: 'c', topic: `${inbox}_DLQ` }],
    ['POST', '/events/ticket', { topic: inbox }],
    ['POST', '/events/ack', { deliveryId: entry.deliveryId }],
    ['POST', `/events/publish?topic=${inbox}`, event(1)],
    ['POST', `/events/publish?topic=${inbox}&durability=local`, event(1)],
    ['POST', `/events/publish?topic=${inbox}_DLQ`, event(1)],
    ['POST', `/events/request?topic=${inbox}`, event(1)],
    ['POST', `/events/lite/publish?topic=${inbox}&lite=agent.pay`, event(1)],
    ['POST', `/events/publish?topic=a2a/v1/gateway/response/g/${id}`, event(1)],
    ['POST', `/a2a/tasks/${id}/take`, held],
    ['POST', `/a2a/tasks/${id}/hold`, held],
    ['POST', `/a2a/tasks/${id}/reply`, { ...held, state: 'completed' }],
    ['POST', '/a2a/agent-card', { name: 'pay' }],
    ['DELETE', '/a2a/agent-card?agent=pay'],
    ['POST', '/a2a/heartbeat', { agentId: 'pay' }],
    ['POST', '/a2a/cards/card/org/unit/pay', {}],
    ['DELETE', '/a2a/cards/card/org/unit/pay'],
    ...['register', 'ready', 'heartbeat', 'unregister'].map((verb) => [
      'POST',
      `/agent/${verb}`,
      { agentId: 'pay' },
    ]),
  ];
  for (const attempt of tries)
    t.equal(await statusOf(billing.ok(...attempt)), 403, JSON.stringify(attempt));
  t.has(await billing.ok('GET', '/a2a/agent-card?agent=pay'), { description: 'the real one' });
  t.equal(await register(billing, 'mine', { mesh: { owner: 'shop' } }), 403);
  await curlAgent(rival, 'pay');

  t.equal((await reply(shop, entry.event, 'completed', 'paid')).status, 200);
  t.has(await show(billing, id), { output: 'paid' });
  await shop.ack(entry);
  await send(billing, 'pay', 'again');
  t.equal((await agent.next()).data, 'again');
  const { ticket } = await shop.ok('POST', '/events/ticket', { topic: inbox });
  for (const reader of [shop, api.as(ticket)]) t.equal((await tail(t, reader, inbox)).status, 200);
  t.equal((await tail(t, operator, inbox, '&tenant=acme')).status, 200);
});

t.test("a wildcard, made before or after, reaches only the caller's own inboxes", async (t) => {
  const endpoint = await startEndpoint(t);
  t.equal(await statusOf(billing.subscribe('early', inboxOf('theirs'))), 403);
  await billing.subscribe('wide', inboxOf('+'));
  await billing.subscribe('hook', '+/+/+/+/+', { webhook: { url: endpoint.url } });
  await register(shop, 'theirs');
  await register(billing, 'ours');
  await send(shop, 'theirs', 'secret');
  const id = await send(shop, 'ours');
  t.strictSame(idsOf(await billing.receive('wide', 1)), [id]);
  t.strictSame(await billing.poll('wide', { timeoutMs: 200 }), []);
  await endpoint.received(1);
  t.strictSame(endpoint.ids(), [id]);

  await shop.subscribe('own', inboxOf('+'), { group: 'g' });
  const change = { group: 'g', update: true, filters: [{ exact: { type: 'none' } }] };
  t.equal(await statusOf(billing.subscribe('other', inboxOf('+'), change)), 403);
  await billing.ok('POST', '/events/unsubscribe', { clientId: 'hook' });
});

t.test("a deleted agent's name stays its owner's, until an operator gives it away", async (t) => {
  await register(shop, 'gone');
  const task = { targetAgent: 'gone', message: 'secret' };
  const { taskId: id } = await operator.ok('POST', '/a2a/tasks/send?tenant=acme', task);
  await shop.ok('DELETE', '/a2a/agent-card?agent=gone');
  t.equal(await register(billing, 'gone'), 403);
  t.equal(await register(shop, 'gone'), 200);
  t.equal(await register(operator, 'gone', { description: 'edited' }), 200);
  t.has(await show(shop, id), { state: 'SUBMITTED' }, "an operator's edit leaves the owner");
  const reading = await tail(t, shop, inboxOf('gone'));

  t.equal(await register(operator, 'gone', { mesh: { owner: 'billing' } }), 200);
  await eventually(() => reading.isEnded, "the end of the last owner's tail");
  t.strictSame([await register(shop, 'gone'), await register(billing, 'gone')], [403, 200]);
  t.equal(await statusOf(show(shop, id)), 404);

  await register(operator, 'theirs-alone');
  t.equal(await register(shop, 'theirs-alone'), 403);
});

t.test('of two principals that register one name at once, one gets it', async (t) => {
  const statuses = await Promise.all([shop, billing].map((caller) => register(caller, 'raced')));
  t.strictSame(statuses.toSorted(), [200, 403]);
  const winner = statuses[0] === 200 ? shop : billing;
  t.equal((await tail(t, winner, inboxOf('raced'))).status, 200);
});

t.test('an ACL may say more', async (t) => {
  await register(shop, 'shared');
  await operator.ok('PUT', '/admin/gate', { acl: [allow('*', inboxOf('shared'))] });
  const reading = await tail(t, billing, inboxOf('shared'));
  t.equal(reading.status, 200);
  await operator.ok('DELETE', '/admin/gate');
  await eventually(() => reading.isEnded, 'the end of the tail');
});

t.test('an agent of an open mesh goes to the first that registers it again', async (t) => {
  const open = await startMesh(t, { workers: 1 });
  for (const name of ['kept', 'deleted']) {
    await curlAgent(open.api, name);
    await send(open.api, name);
  }
  await open.api.receive('deleted', 1);
  await open.api.ok('DELETE', '/a2a/agent-card?agent=deleted');
  await open.server.close();

  const principals = ['a', 'b'].map((name) => ({ name, tenant: 'default', token: name }));
  const closed = await startGated(t, { principals }, undefined, { data: open.data });
  const [a, b] = [closed.api.as('a'), closed.api.as('b')];
  t.equal((await tail(t, a, inboxOf('kept'))).status, 403);
  t.equal((await (await curlAgent(a, 'kept')).next()).data, 'hello');
  t.equal(await register(b, 'kept'), 403);
  t.equal(await register(b, 'deleted'), 403, 'but not tasks whose agent is gone');
});

t.test('an agent that release 0.1.0 stored belongs to whoever registered it', async (t) => {
  const { shop, billing } = await startGated(t, {}, undefined, { data: folderWithOwners() });
  await shop.subscribe('helper', inboxOf('helper'), { group: 'default' });
  const id = await send(shop, 'helper');
  t.strictSame(idsOf(await shop.receive('helper', 1)), [id]);
  t.strictSame(await billing.poll('spy', { timeoutMs: 200 }), []);
  t.equal(await register(billing, 'helper'), 403);
});
