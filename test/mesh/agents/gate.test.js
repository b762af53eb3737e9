import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { curlAgent, inboxOf, reply, send, show, stream } from '../../agents/support.js';
import { allow, READ_ONLY_TOKEN, startGated, statusOf } from '../../security/gate/support.js';
import { event } from '../../support/api.js';

const listed = async (api) => (await api.ok('GET', '/a2a/tasks')).total;

t.test('the ACL says who may call an agent, and who may be it', async (t) => {
  const acl = [
    allow('shop', inboxOf('pay'), 'A2A'),
    allow('shop', 'a2a/v1/gateway/*', 'PUBLISH'),
    allow('billing', inboxOf('*'), 'SUBSCRIBE'),
  ];
  const { shop, billing, operator } = await startGated(t, { acl });
  t.equal(await statusOf(curlAgent(shop, 'pay')), 403);
  const agent = await curlAgent(billing, 'pay');
  await curlAgent(billing, 'hidden');
  t.strictSame(
    (await shop.ok('GET', '/a2a/agent-card')).map(({ name }) => name),
    ['pay'],
  );
  t.equal(await statusOf(send(shop, 'hidden')), 403);
  t.equal(await statusOf(send(billing, 'pay')), 403);

  const id = await send(shop, 'pay');
  const dispatch = await agent.next();
  t.equal((await reply(shop, dispatch, 'completed')).status, 403);
  t.equal(await statusOf(shop.publish(`a2a/v1/gateway/response/g/${id}`, event(1))), 403);
  t.equal((await reply(billing, dispatch, 'working')).status, 200);
  t.has(await show(billing, id), { state: 'WORKING' }, 'the agent may read its task');
  t.equal(await statusOf(billing.ok('DELETE', `/a2a/tasks/${id}`)), 404);

  const following = await stream(t, shop, id);
  await operator.admin('PUT', '/gate', { acl: acl.slice(1) });
  t.strictSame(await following.ended(), [['WORKING']], 'a stream ends with the right to it');
  t.equal(await statusOf(show(shop, id)), 403);
});

t.test("a task is its caller's alone, and an agent its tenant's", async (t) => {
  const { api, shop, billing, rival } = await startGated(t);
  await curlAgent(shop, 'a');
  const id = await send(shop, 'a', 'x', { messageId: 'm' });
  t.not(await send(billing, 'a', 'x', { messageId: 'm' }), id);
  for (const other of [billing, rival]) {
    for (const [method, path] of [
      ['GET', ''],
      ['GET', '/stream'],
      ['GET', '/wait'],
      ['DELETE', ''],
    ])
      t.equal((await other.request(method, `/a2a/tasks/${id}${path}`)).status, 404);
  }
  t.equal(await statusOf(send(billing, 'a', 'more', { taskId: id })), 404);
  t.equal(await statusOf(send(rival, 'a')), 400);
  t.equal((await reply(rival, { taskid: id, taskepoch: 1 }, 'completed')).status, 404);
  t.strictSame([await listed(shop), await listed(billing), await listed(rival)], [1, 1, 0]);

  const viewer = api.as(READ_ONLY_TOKEN);
  t.equal((await viewer.ok('GET', '/a2a/tasks?tenant=acme')).total, 2);
  t.equal((await viewer.request('DELETE', `/a2a/tasks/${id}?tenant=acme`)).status, 403);
});

t.test(
  'a task counts once against BACKLOG until it ends, and a read against THROUGHPUT',
  async (t) => {
    const { shop, rival } = await startGated(t, {
      quotas: { acme: { BACKLOG: 2 }, globex: { THROUGHPUT: 2 } },
    });
    const agent = await curlAgent(shop, 'a');
    const [first] = [await send(shop, 'a'), await send(shop, 'a')];
    t.equal(await statusOf(send(shop, 'a')), 429);
    const dispatch = await agent.next();
    await reply(shop, dispatch, 'input-required');
    t.equal(await statusOf(send(shop, 'a')), 429, 'an ack frees nothing');
    t.equal(await statusOf(send(shop, 'a', 'answer', { taskId: first })), 200);
    const open = [await agent.next(), await agent.next()];
    await reply(shop, open[0], 'completed');
    t.equal(await statusOf(send(shop, 'a')), 200);

    await curlAgent(rival, 'a');
    const id = await send(rival, 'a');
    const reads = await Promise.all([1, 2, 3, 4, 5, 6].map(() => statusOf(show(rival, id))));
    t.strictSame(new Set(reads), new Set([200, 429]));
  },
);

t.test('a hold that may not wait still renews the lease', async (t) => {
  const { shop } = await startGated(t, { quotas: { acme: { CONNECTIONS: 1 } } });
  await curlAgent(shop, 'a', { mesh: { leaseMs: 1500 } });
  const id = await send(shop, 'a');
  await stream(t, shop, id);
  const hold = (waitMs) => shop.request('POST', `/a2a/tasks/${id}/hold`, { taskEpoch: 1, waitMs });
  t.equal((await hold(0)).status, 200);
  for (const untilMs = Date.now() + 1800; Date.now() < untilMs; await sleep(200))
    t.equal((await hold(500)).status, 429);
  t.has(await show(shop, id), { taskEpoch: 1 });
});

t.test("a program's filter sees whose task is answered, with no ACL too", async (t) => {
  const check = ({ principal }, { operation, topic }) =>
    principal === 'shop' && operation === 'SUBSCRIBE' && topic === inboxOf('pay')
      ? 'not yours'
      : undefined;
  const { api, shop, billing } = await startGated(t, {}, { filters: [{ check }] });
  const agent = await curlAgent(billing, 'pay');
  await send(shop, 'pay');
  t.equal((await reply(shop, await agent.next(), 'completed')).status, 403);

  const unknown = await api.as('wrong').request('GET', '/a2a/tasks');
  t.match(unknown.body, { error: 'unauthorized', message: String, code: 'UNAUTHORIZED' });
  t.equal(unknown.headers.get('www-authenticate'), 'Bearer');
  const refused = await api.as(READ_ONLY_TOKEN).request('DELETE', '/a2a/tasks/x');
  t.match(refused.body, { error: 'forbidden', message: /read-only/ });
});
