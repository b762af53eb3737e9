import t from 'tap';
import { inboxOf, send } from '../../agents/support.js';
import { allow, startGated, statusOf } from '../../security/gate/support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { chunksOf, open, prompt, stockAgent, textsOf } from './session-support.js';

const { api } = await startMesh(t, { runtime: { tasks: { maxBytes: 2000 } } });
const post = async (path, body, caller = api) => (await caller.request('POST', path, body)).status;

t.test('a conversation with an agent that behaves as the stock one', async (t) => {
  const agent = await stockAgent(api, 'talker', { capabilities: ['small'] });
  t.teardown(() => post('/agent/unregister', { agentId: 'talker' }));
  const { sessionId, agentId } = await open(api, { model: 'small' });
  t.equal(agentId, 'talker');

  const answer = prompt(api, sessionId, { prompt: 'héllo', model: 'small' });
  const first = await agent.next();
  t.has(first, { type: 1, sid: sessionId, model: 'small', prompt: 'héllo' });
  await first.say('hm\n', { etype: 'thought', meta: '{"step":1}' });
  await first.say('', { done: true, err: 'no more' });
  t.strictSame(await answer, [
    {
      sessionId,
      seq: 0,
      chunk: 'hm\n',
      done: false,
      error: null,
      eventType: 'thought',
      meta: { step: 1 },
    },
    { sessionId, seq: 1, chunk: '', done: true, error: 'no more', eventType: null, meta: null },
  ]);

  t.has(await prompt(api, sessionId, { prompt: 'unread', timeoutMs: 1 }), [
    { seq: -1, chunk: '', done: true, error: 'timeout' },
  ]);
  const again = chunksOf(api, 'GET', `/session/stream/${sessionId}?prompt=again`);
  const second = await agent.next();
  t.equal(second.prompt, 'again', 'a prompt that has timed out is not delivered');
  await first.say('late');
  await second.say('fresh');
  await second.say('no chunk', { type: 1 });
  t.match(await again, [{ chunk: 'fresh' }, { done: true, error: /other than a chunk/ }]);

  t.equal(await post(`/session/stream/${sessionId}`, {}), 400);
  t.equal(await post(`/session/close/${sessionId}`), 200);
  t.equal(await post(`/session/close/${sessionId}`), 404);
  t.equal(await post(`/session/stream/${sessionId}`, { prompt: 'x' }), 404);
  t.equal(await statusOf(send(api, 'talker')), 400, 'it takes no tasks');
  t.strictSame(await api.ok('GET', '/a2a/agent-card'), []);
});

t.test('a session goes to the least busy agent that is ready for its model', async (t) => {
  const chosen = (model) =>
    open(api, { model }).then(
      ({ agentId }) => agentId,
      ({ status }) => status,
    );
  const busy = (agentId, activeSessions) => post('/agent/heartbeat', { agentId, activeSessions });
  await api.ok('POST', '/agent/register', { agentId: 'pending' });
  t.equal(await chosen(), 429);
  await stockAgent(api, 'one', { capabilities: ['m'], capacity: 3 });
  await stockAgent(api, 'two', { capabilities: ['m', 'n'], capacity: 3 });
  await busy('two', 2);
  t.strictSame([await chosen('m'), await chosen('n'), await chosen('o')], ['one', 'two', 429]);
  await busy('one', 3);
  t.equal(await chosen(null), 'two');
  const { sessionId } = await open(api);
  t.equal(await post('/agent/unregister', { agentId: 'two' }), 200);
  t.equal(await post('/agent/unregister', { agentId: 'two' }), 200, 'also when repeated');
  t.equal(await chosen(), 429);
  t.equal(await post(`/session/stream/${sessionId}`, { prompt: 'x' }), 404);
  t.strictSame([await busy('two', 0), await post('/agent/ready', { agentId: 'two' })], [404, 404]);
  t.strictSame([await post('/agent/register', {}), await post('/session/open', {})], [400, 400]);
});

t.test('published chunks are replayed from the start, and bounded', async (t) => {
  const publish = (chunk) => post('/session/publish/news', chunk);
  const early = await api.sse('/session/subscribe/news');
  t.equal(await publish({ chunk: 'a', sessionId: 'other', unknown: 1 }), 201);
  await eventually(() => early.messages.length === 1);
  t.equal(await publish({ chunk: 'x'.repeat(2000) }), 413);
  t.equal(await publish({ chunk: 5 }), 400);
  t.equal(await publish({ seq: 1, chunk: 'b', done: true }), 201);
  t.equal(await publish({ chunk: 'c' }), 409);
  await eventually(() => early.isEnded);
  const blank = { sessionId: 'news', error: null, eventType: null, meta: null };
  for (const chunks of [
    early.messages.map(({ data }) => JSON.parse(data)),
    await chunksOf(api, 'POST', '/session/subscribe/news'),
  ]) {
    t.strictSame(chunks, [
      { ...blank, seq: 0, chunk: 'a', done: false },
      { ...blank, seq: 1, chunk: 'b', done: true },
    ]);
  }
  await post('/session/publish/one:forged', { chunk: 'a' });
  t.equal(await post('/session/stream/one:forged', { prompt: 'x' }), 404);
});

t.test('sessions survive a restart, and expire', async (t) => {
  const first = await startMesh(t, { workers: 1 });
  await stockAgent(first.api, 'lasting');
  const { sessionId } = await open(first.api);
  await first.api.ok('POST', '/session/publish/kept', { chunk: 'a' });
  const cutShort = await first.api.sse('/session/subscribe/kept');
  await first.server.close();
  await eventually(() => cutShort.isEnded);
  t.match(JSON.parse(cutShort.messages.at(-1).data), { done: true, error: /stopping/ });

  const runtime = { tasks: { sessionIdleMs: 300 } };
  const { api } = await startMesh(t, { workers: 1, data: first.data, runtime });
  const answer = prompt(api, sessionId, { prompt: 'still there?' });
  await (await (await stockAgent(api, 'lasting')).next()).say('yes', { done: true });
  t.strictSame(textsOf(await answer), ['yes']);
  await api.ok('POST', '/session/publish/kept', { chunk: 'b', done: true });
  t.strictSame(textsOf(await chunksOf(api, 'GET', '/session/subscribe/kept')), ['a', 'b']);

  await api.ok('POST', '/session/publish/brief', { done: true });
  await eventually(async () => (await post('/session/publish/brief', {}, api)) === 201);
  t.has((await chunksOf(api, 'GET', '/session/subscribe/brief')).at(-1), { error: 'timeout' });
});

t.test('a session belongs to its principal and tenant, and the ACL holds', async (t) => {
  const acl = [
    allow('shop', '*'),
    allow('rival', '*'),
    allow('billing', 'a2a/v1/sessions'),
    allow('billing', inboxOf('shared')),
  ];
  const { shop, billing, rival } = await startGated(t, { acl });
  await stockAgent(shop, 'private');
  t.strictSame([await statusOf(open(billing)), await statusOf(open(rival))], [429, 429]);
  t.equal(await post('/agent/register', { agentId: 'private' }, billing), 403);

  await stockAgent(billing, 'shared', { capabilities: ['m'] });
  await post('/agent/unregister', { agentId: 'private' }, shop);
  const { sessionId } = await open(shop);
  await post('/session/publish/mine', { chunk: 'secret', done: true }, shop);
  for (const other of [billing, rival]) {
    t.equal(await post(`/session/stream/${sessionId}`, { prompt: 'x' }, other), 404);
    t.equal(await post(`/session/close/${sessionId}`, {}, other), 404);
  }
  t.equal(await post('/session/subscribe/mine', {}, billing), 404);
  t.equal(await post('/session/publish/mine', {}, billing), 404);
  t.equal(await post('/session/publish/mine', { chunk: 'theirs', done: true }, rival), 201);
  t.strictSame(textsOf(await chunksOf(shop, 'GET', '/session/subscribe/mine')), ['secret']);
});
