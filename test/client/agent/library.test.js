import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Message, TaskArtifactUpdateEvent, TaskStatusUpdateEvent, Task } from '@a2a-js/sdk';
import { AgentEvent } from '@a2a-js/sdk/server';
import t from 'tap';
import { askForInput, progress, refuse, serve } from 'actormesh/agent';
import { ask } from '../../../dist/src/client/agent/ask.js';
import { settingsOf } from '../../../dist/src/client/settings.js';
import { deferred } from '../../../dist/src/lib/async.js';
import { range } from '../../../dist/src/lib/collections.js';
import { send, show, startAgent, stream, wait } from '../../agents/support.js';
import { sendJson, startStub } from '../../cli/support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

const { api } = await startMesh(t, { runtime: { tasks: { maxBytes: 200_000 } } });

const answerOf = async (agent, message, fields) =>
  wait(api, await send(api, agent, message, fields));

t.test('what a function returns or throws ends the task', async (t) => {
  await startAgent(
    t,
    api,
    'fn',
    async ({ text, data }) => {
      if (text === 'throw') throw new Error('it broke');
      if (text === 'refuse') return refuse('not mine');
      if (text === 'nothing') return undefined;
      if (text === 'much') return 'x'.repeat(300_000);
      return data ?? text.toUpperCase();
    },
    { description: 'Shouts', card: { version: '3' } },
  );
  t.has(await api.ok('GET', '/a2a/agent-card?agent=fn'), {
    description: 'Shouts',
    version: '3',
    status: 'online',
  });
  t.has(await answerOf('fn', 'abc'), { state: 'COMPLETED', output: 'ABC' });
  t.has(await answerOf('fn', [1, 2]), { state: 'COMPLETED', output: [1, 2] });
  t.has(await answerOf('fn', 'nothing'), { state: 'COMPLETED' });
  t.has(await answerOf('fn', 'throw'), { state: 'FAILED', error: 'it broke' });
  t.has(await answerOf('fn', 'refuse'), { state: 'REJECTED', error: 'not mine' });
  t.match(await answerOf('fn', 'much'), { state: 'FAILED', error: /more than 200000 bytes/ });
});

t.test('a generator streams, asks, and goes on in the next turn', async (t) => {
  await startAgent(t, api, 'gen', async function* ({ turn, text, history }) {
    if (turn === 1) return askForInput('how many?');
    yield progress(`${history.length} messages`);
    for (const n of range(Number(text))) yield `${n},`;
    return 'end';
  });
  const { taskId, data } = await answerOf('gen', 'count');
  t.equal(data, 'how many?');
  const count = 700;
  const chunks = range(count).map((n) => `${n},`);
  t.has(await answerOf('gen', String(count), { taskId }), {
    state: 'COMPLETED',
    output: `${chunks.join('')}end`,
  });
  t.strictSame(await (await stream(t, api, taskId, '4')).ended(), [
    ['working'],
    ['working', '3 messages'],
    ...chunks.map((chunk) => ['working', chunk]),
    ['completed', 'end'],
  ]);
});

t.test('a cancel aborts the signal, and ends the generator', async (t) => {
  const [started, ended] = [deferred(), deferred()];
  await startAgent(t, api, 'slow', async function* ({ signal }) {
    try {
      started.resolve();
      await once(signal, 'abort');
      yield 'too late';
      ended.resolve('it went on');
    } finally {
      ended.resolve(signal.reason.code);
    }
  });
  const id = await send(api, 'slow');
  await started.promise;
  await api.ok('DELETE', `/a2a/tasks/${id}`);
  t.equal(await ended.promise, 'TASK_STALE');
  t.equal((await show(api, id)).output, undefined);
});

t.test('silent work keeps its lease, and a stop waits for it', async (t) => {
  const started = deferred();
  const agent = await startAgent(t, api, 'quiet', () => (started.resolve(), sleep(4000, 'done')), {
    mesh: { leaseMs: 1500 },
  });
  const id = await send(api, 'quiet');
  await started.promise;
  await agent.stop();
  t.has(await show(api, id), { state: 'COMPLETED', output: 'done', taskEpoch: 1 });
});

t.test('the caller may hang up after the first event', async (t) => {
  const gone = deferred();
  await startAgent(t, api, 'steady', () => gone.promise);
  const id = await send(api, 'steady');
  const following = await stream(t, api, id);
  await following.has(1);
  following.close();
  await following.ended();
  gone.resolve('still');
  t.has(await wait(api, id), { state: 'COMPLETED', output: 'still' });
});

t.test('one agent asks another, and its cancel is passed on', async (t) => {
  await startAgent(t, api, 'inner', ({ text, signal }) =>
    text === 'hang' ? once(signal, 'abort') : text === 'no' ? refuse('never') : `<${text}>`,
  );
  await startAgent(t, api, 'outer', async ({ text, ask }) => `[${await ask('inner', text)}]`);
  const { taskId, output } = await answerOf('outer', 'x', { contextId: 'team' });
  t.equal(output, '[<x>]');
  t.match((await api.ok('GET', '/a2a/tasks?agent=inner')).tasks, [
    { parentTaskId: taskId, contextId: 'team' },
  ]);
  t.has(await answerOf('outer', 'no'), { error: 'the task for inner is REJECTED: never' });

  const id = await send(api, 'outer', 'hang');
  const innerIs = (state) =>
    eventually(async () => (await api.ok('GET', `/a2a/tasks?agent=inner&state=${state}`)).total);
  await innerIs('WORKING');
  await api.ok('DELETE', `/a2a/tasks/${id}`);
  t.equal(await innerIs('CANCELLED'), 1);
});

t.test('an AgentExecutor runs unchanged', async (t) => {
  const [hanging, cancelled] = [deferred(), deferred()];
  await startAgent(t, api, 'executor', {
    async execute({ taskId, contextId, userMessage, task }, bus) {
      const text = userMessage.parts[0].content.value;
      const said = (words) => ({ messageId: words, role: 'ROLE_AGENT', parts: [{ text: words }] });
      const status = (state, message) =>
        bus.publish(
          AgentEvent.statusUpdate(
            TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: { state, message } }),
          ),
        );
      if (text === 'direct')
        return bus.publish(AgentEvent.message(Message.fromJSON(said('just so'))));
      if (!task)
        bus.publish(
          AgentEvent.task(
            Task.fromJSON({ id: taskId, contextId, status: { state: 'TASK_STATE_SUBMITTED' } }),
          ),
        );
      status('TASK_STATE_WORKING');
      if (text === 'throw') throw new Error('it broke');
      if (text === 'hang') return (hanging.resolve(), cancelled.promise);
      if (!task) return status('TASK_STATE_INPUT_REQUIRED', said('sure?'));
      const artifact = { artifactId: 'a', parts: [{ text: `${task.history.length} messages` }] };
      bus.publish(
        AgentEvent.artifactUpdate(
          TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, append: true }),
        ),
      );
      status('TASK_STATE_COMPLETED');
      bus.finished();
    },
    cancelTask: async (taskId) => cancelled.resolve(taskId),
  });
  t.has(await answerOf('executor', 'direct'), { state: 'COMPLETED', output: 'just so' });
  t.has(await answerOf('executor', 'throw'), { state: 'FAILED', error: 'it broke' });
  const { taskId, data } = await answerOf('executor', 'go');
  t.equal(data, 'sure?');
  t.has(await answerOf('executor', 'yes', { taskId }), {
    state: 'COMPLETED',
    output: '3 messages',
  });

  const id = await send(api, 'executor', 'hang');
  await hanging.promise;
  await api.ok('DELETE', `/a2a/tasks/${id}`);
  t.equal(await cancelled.promise, id);
});

t.test('what cannot be served is refused at once', async (t) => {
  await t.rejects(
    serve({ url: api.url, name: 'a b' }, () => 1),
    { code: 'INVALID_NAME' },
  );
  await t.rejects(serve({ url: api.url, name: 'a' }, {}), { code: 'INVALID_CONFIG' });
});

t.test('an instance that is busy leaves tasks in the inbox, where no lease runs', async (t) => {
  const mayEnd = deferred();
  const handler = ({ text }) => (text === 'quick' ? text : mayEnd.promise);
  await startAgent(t, api, 'busy', handler, { concurrency: 1 });
  await Promise.all(range(20).map(() => answerOf('busy', 'quick')));
  const first = await send(api, 'busy', 'slow');
  await eventually(async () => (await show(api, first)).state === 'WORKING');
  const second = await send(api, 'busy', 'slow');
  await startAgent(t, api, 'busy', () => 'from the other');
  t.has(await api.ok('GET', `/a2a/tasks/${second}/wait?timeout=5000`), {
    output: 'from the other',
    taskEpoch: 1,
  });
  mayEnd.resolve();
});

t.test('an executor that rejects with no reason fails its task', async (t) => {
  const executor = { execute: () => Promise.reject(), cancelTask: async () => {} };
  await startAgent(t, api, 'mute', executor);
  const id = await send(api, 'mute');
  t.has(await api.ok('GET', `/a2a/tasks/${id}/wait?timeout=5000`), { state: 'FAILED' });
  await api.request('DELETE', `/a2a/tasks/${id}`);
});

t.test('a wait for another agent that breaks late is still tried again', async (t) => {
  let skewMs = 0;
  const { url } = await startStub(t, (request, _body, response) => {
    if (request.method !== 'GET') return sendJson(response, 202, { taskId: 'a' });
    if (skewMs > 0) return sendJson(response, 200, { state: 'COMPLETED', data: 'at last' });
    skewMs = 15_000;
    response.destroy();
  });
  const settings = settingsOf({ url, retryForMs: 10_000, onError: () => {} });
  const clock = Object.create(settings.clock, { now: { value: () => Date.now() + skewMs } });
  t.equal(await ask({ ...settings, clock }, {}, new AbortController().signal), 'at last');
});
