import t from 'tap';
import { rowsIn, spyOnStorage } from '../../actors/topics/storage-spy.js';
import { curlAgent, inboxOf, reply, send } from '../../agents/support.js';
import { open, prompt, stockAgent, textsOf } from '../../ingress/eventmesh/session-support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

const agentsIn = (spy) => spy.claimed().filter((actor) => actor.startsWith('agent/'));

t.test('a deleted agent leaves no rows once its last task is gone', async (t) => {
  const spy = spyOnStorage();
  const runtime = { passivateAfterMs: 20, tasks: { retentionMs: 300 } };
  const { api, server, data } = await startMesh(t, { workers: 1, runtime }, spy);
  await api.ok('POST', '/agent/register', { agentId: 'kept' });
  await api.ok('POST', '/agent/register', { agentId: 'talker' });
  const worker = await curlAgent(api, 'worker');
  await send(api, 'worker');
  const dispatch = await worker.next();

  await api.ok('DELETE', '/a2a/agent-card?agent=worker');
  await api.ok('POST', '/agent/unregister', { agentId: 'talker' });
  await eventually(() => !agentsIn(spy).includes('agent/default/talker'), 'the idle one to go');
  await api.ok('POST', '/a2a/agent-card', { name: 'worker' });
  t.equal((await api.ok('GET', '/a2a/tasks')).total, 1, 'a successor lists the open task');
  await api.ok('DELETE', '/a2a/agent-card?agent=worker');

  await reply(api, dispatch, 'completed');
  await api.admin('DELETE', `/topics/${encodeURIComponent(inboxOf('worker'))}`);
  await eventually(() => spy.claimed().join() === 'agent/default/kept', 'all others to go');
  await server.close();
  const rows = await rowsIn(data, ['log', 'log-heads', 'state', 'state-heads', 'wakes']);
  // The agent that is kept has when it was last seen, and its clock.
  t.strictSame(rows, { log: 0, 'log-heads': 1, state: 2, 'state-heads': 1, wakes: 0 });
});

t.test('an agent that is deleted just before a stop is cleared away after it', async (t) => {
  const before = await startMesh(t, { workers: 1 });
  await before.api.ok('POST', '/agent/register', { agentId: 'brief' });
  await before.api.ok('POST', '/agent/unregister', { agentId: 'brief' });
  await before.server.close();

  const spy = spyOnStorage();
  const runtime = { passivateAfterMs: 20, autoCreate: false };
  const { api } = await startMesh(t, { workers: 1, data: before.data, runtime }, spy);
  await t.resolves(eventually(() => spy.actorsOf('state.forget').includes('agent/default/brief')));

  await t.test('a session agent needs no topic, even with autoCreate off', async (t) => {
    const agent = await stockAgent(api, 'talker');
    const answer = prompt(api, (await open(api)).sessionId, { prompt: 'there?' });
    await (await agent.next()).say('yes', { done: true });
    t.strictSame(textsOf(await answer), ['yes']);
    t.strictSame(await api.admin('GET', '/topics'), []);
    const stray = await api.request('GET', `/events/lite/poll?topic=${inboxOf('brief')}&lite=x`);
    t.equal(stray.body.code, 'TOPIC_NOT_FOUND');
  });
});
