import t from 'tap';
import { range } from '../../../../dist/src/lib/collections.js';
import { curlAgent, inboxOf, reply, send, show, stream, wait } from '../../../agents/support.js';
import { event } from '../../../support/api.js';
import { startMesh } from '../../../support/mesh.js';

const TRACEPARENT = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';

const { api } = await startMesh(t, { runtime: { tasks: { maxBytes: 100_000 } } });

t.test('a task goes through the inbox, and its answer to the caller', async (t) => {
  const agent = await curlAgent(api, 'echo');
  const body = { targetAgent: 'echo', message: 'hé', contextId: 'talk', parentTaskId: 'up' };
  const sent = await api.request('POST', '/a2a/tasks', body);
  const { taskId } = sent.body;
  t.strictSame([sent.status, sent.body], [202, { taskId, state: 'SUBMITTED' }]);
  const following = await stream(t, api, taskId);

  const dispatch = await agent.next();
  t.strictSame(dispatch, {
    ...{ specversion: '1.0', id: taskId, source: 'gateway/actormesh' },
    ...{ type: 'org.apache.eventmesh.a2a.task.request', datacontenttype: 'application/json' },
    ...{ taskid: taskId, taskepoch: 1, targetagent: 'echo', a2amethod: 'message/send' },
    ...{ protocol: 'A2A', protocolversion: '0.3', a2acontextid: 'talk', collaborationid: 'up' },
    time: new Date((await show(api, taskId)).createdAt).toISOString(),
    data: 'hé',
  });
  t.match(await reply(api, dispatch, 'working', 'half'), {
    status: 200,
    body: { state: 'WORKING' },
  });
  const waiting = wait(api, taskId);
  await reply(api, dispatch, 'completed', { n: 1 });

  t.strictSame(await following.ended(), [
    ['SUBMITTED'],
    ['working', 'half'],
    ['completed', { n: 1 }],
  ]);
  const done = {
    state: 'COMPLETED',
    output: { n: 1 },
    result: { n: 1 },
    contextId: 'talk',
    parentTaskId: 'up',
  };
  t.has(await waiting, done);
  t.has(await show(api, taskId), { ...done, targetAgent: 'echo', taskEpoch: 1 });
  t.match(await reply(api, dispatch, 'failed'), { status: 409, body: { code: 'TASK_FINISHED' } });

  const late = await stream(t, api, taskId);
  await late.ended();
  t.match(late.messages, [
    { id: '3', data: /"COMPLETED"/ },
    { event: 'end', data: '{}' },
  ]);
  t.strictSame(await (await stream(t, api, taskId, '1')).ended(), following.seen().slice(1));
  for (const id of ['4', 'x'])
    t.equal(
      (await api.request('GET', `/a2a/tasks/${taskId}/stream?lastEventId=${id}`)).status,
      400,
    );
});

t.test(
  'each turn and a cancel raise the epoch, and a write with another changes nothing',
  async (t) => {
    const agent = await curlAgent(api, 'asker');
    const taskId = await send(api, 'asker', 'book');
    const first = await agent.next();
    t.equal((await reply(api, { ...first, taskepoch: 2 }, 'completed')).status, 409);
    await reply(api, first, 'input-required', 'where to?');
    t.has(await wait(api, taskId), { state: 'INPUT_REQUIRED', data: 'where to?' });

    await t.rejects(send(api, 'asker', 'Oslo', { taskId, contextId: 'other' }), { status: 400 });
    t.equal(await send(api, 'asker', { city: 'Oslo' }, { taskId }), taskId);
    const second = await agent.next();
    t.has(second, { id: `${taskId}.2`, taskepoch: 2, data: { city: 'Oslo' } });
    const before = await show(api, taskId);
    t.match(await reply(api, first, 'completed', 'late'), {
      status: 409,
      body: { code: 'TASK_STALE' },
    });
    t.strictSame(await show(api, taskId), before);

    for (let times = 0; times < 2; times++)
      t.strictSame(await api.ok('DELETE', `/a2a/tasks/${taskId}`), { taskId, state: 'CANCELLED' });
    t.equal((await reply(api, second, 'completed', 'late')).status, 409);
    t.has(await show(api, taskId), { state: 'CANCELLED', taskEpoch: 3 });
    await t.rejects(send(api, 'asker', 'more', { taskId }), { code: 'TASK_FINISHED' });
  },
);

t.test('a send with a messageId, and a reply with an updateId, take effect once', async (t) => {
  const agent = await curlAgent(api, 'once');
  const ids = await Promise.all(range(3).map(() => send(api, 'once', 'a', { messageId: 'm' })));
  t.equal(new Set(ids).size, 1);
  await t.rejects(send(api, 'once', 'b', { messageId: 'm' }), {
    status: 409,
    code: 'TASK_CONFLICT',
  });
  const dispatch = await agent.next();
  for (const [state, updateId] of [
    ['working', '1'],
    ['working', '1'],
    ['completed', '2'],
    ['completed', '2'],
  ])
    t.equal((await reply(api, dispatch, state, updateId, { updateId })).status, 200);
  t.strictSame(await (await stream(t, api, ids[0], '0')).ended(), [
    ['submitted'],
    ['working', '1'],
    ['completed', '2'],
  ]);
  t.strictSame(await api.poll('once', { timeoutMs: 100 }), []);

  await curlAgent(api, 'twice', { mesh: { deduplicate: false } });
  t.not(
    await send(api, 'twice', 'a', { messageId: 'm' }),
    await send(api, 'twice', 'a', { messageId: 'm' }),
  );
});

t.test('the first instance to name itself has the epoch to itself', async (t) => {
  const agent = await curlAgent(api, 'rivals');
  await send(api, 'rivals');
  const dispatch = await agent.next();
  t.equal((await reply(api, dispatch, 'working', null, { instance: 'a' })).status, 200);
  t.equal((await reply(api, dispatch, 'completed', 'b', { instance: 'b' })).status, 409);
  t.equal((await reply(api, dispatch, 'completed', 'a', { instance: 'a' })).status, 200);
});

t.test('a first chunk that appends is kept', async (t) => {
  const agent = await curlAgent(api, 'chunks');
  const id = await send(api, 'chunks');
  const chunk = (text) => ({ artifact: { artifactId: 'a', parts: [{ text }] }, append: true });
  await reply(api, await agent.next(), 'completed', null, {
    updates: [chunk('one '), chunk('two')],
  });
  t.equal((await show(api, id)).output, 'one two');
});

t.test('sync waits for the answer, and a time-out leaves the task running', async (t) => {
  const agent = await curlAgent(api, 'sync');
  const body = { targetAgent: 'sync', message: 'x' };
  for (const [path, sync] of [
    ['/a2a/tasks', true],
    ['/a2a/tasks?mode=sync', undefined],
  ]) {
    const asking = api.request('POST', path, { ...body, sync, parentTaskId: null });
    await reply(api, await agent.next(), 'failed', 'no "luck"');
    t.match(await asking, {
      status: 200,
      body: { state: 'FAILED', errorMessage: 'no "luck"', error: 'no "luck"' },
    });
  }
  const late = await api.request('POST', '/a2a/tasks?timeout=50', { ...body, sync: true });
  t.match(late, { status: 504, body: { error: 'timeout', message: /goes on/ } });
  t.has(await api.ok('GET', `/a2a/tasks/${late.body.taskId}/wait?timeout=10`), {
    state: 'SUBMITTED',
    error: 'timeout',
  });
  t.has(await api.ok('POST', '/a2a/tasks?mode=async', body), {
    state: 'SUBMITTED',
    status: 'accepted',
  });
});

t.test('the list shows what has been confirmed, newest first', async (t) => {
  await curlAgent(api, 'listed');
  const ids = [];
  for (let times = 0; times < 5; times++) ids.unshift(await send(api, 'listed'));
  await api.ok('DELETE', `/a2a/tasks/${ids[1]}`);
  const list = (query) => api.ok('GET', `/a2a/tasks?agent=listed&${query}`);
  const page = await list('limit=2&offset=1');
  t.has(page, { total: 5, count: 2, totalListed: 2, limit: 2, offset: 1, hasMore: true });
  t.match(page.tasks, [
    { taskId: ids[1], state: 'CANCELLED', targetAgent: 'listed' },
    { taskId: ids[2] },
  ]);
  t.has(await list('state=SUBMITTED'), { total: 4, hasMore: false });
  t.has(await list('state=canceled'), { total: 1 });
  await t.rejects(list('state=done'), { status: 400 });
});

t.test("EventMesh's agents answer by publishing, which makes no topic", async (t) => {
  const agent = await curlAgent(api, 'publisher');
  const id = await send(api, 'publisher');
  const gateway = (await agent.next()).source.split('/')[1];
  const topic = (kind, task = id) => `a2a/v1/gateway/${kind}/${gateway}/${task}`;
  await api.publish(topic('status'), event(1, { data_base64: btoa('busy') }));
  await t.rejects(api.publish(topic('response'), event(2, { taskepoch: 2 })), { status: 409 });
  const answer = event(3, { data: { ok: true } });
  t.has(await api.publish(topic('response'), answer), { duplicate: false });
  t.has(await api.publish(topic('response'), answer), { duplicate: true });
  t.strictSame(await (await stream(t, api, id, '1')).ended(), [
    ['working', 'busy'],
    ['completed', { ok: true }],
  ]);

  const second = await send(api, 'publisher');
  await api.ok('DELETE', `/a2a/tasks/${second}`);
  await t.rejects(
    api.publish(topic('response', second), event(4)),
    { status: 409 },
    'it counts as epoch 1',
  );
  await t.rejects(api.publish(topic('response', crypto.randomUUID()), event(5)), { status: 404 });
  const foreign = 'a2a/v1/gateway/response/another/task-1';
  await api.publish(foreign, event(5));
  const made = (await api.admin('GET', '/topics')).filter(({ name }) => name.includes('/gateway/'));
  t.strictSame(
    made.map(({ name }) => name),
    [foreign],
  );
});

t.test("an agent that takes a later dispatch's id for the task's is understood", async (t) => {
  const agent = await curlAgent(api, 'by-id');
  const taskId = await send(api, 'by-id');
  await reply(api, await agent.next(), 'input-required');
  await send(api, 'by-id', 'more', { taskId });
  const { id } = await agent.next();
  await api.publish(`a2a/v1/gateway/response/actormesh/${id}`, event(1, { data: 'done' }));
  t.has(await show(api, taskId), { state: 'COMPLETED', output: 'done' });
});

t.test('a take that is sent again does not get a later turn', async (t) => {
  await curlAgent(api, 'taker');
  const taskId = await send(api, 'taker');
  const body = { taskEpoch: 1, state: 'working', updateId: 'take' };
  const take = async () => (await api.request('POST', `/a2a/tasks/${taskId}/take`, body)).status;
  t.strictSame([await take(), await take()], [200, 200]);
  await send(api, 'taker', 'more', { taskId });
  t.equal(await take(), 409);
});

t.test('cards are kept, in both forms', async (t) => {
  const card = { name: 'Planner', description: 'Plans', version: '2', skills: null };
  const path = '/a2a/cards/card/acme/ops/planner';
  t.equal((await api.request('POST', path, card)).status, 204);
  const entry = {
    namespace: 'global',
    id: 'acme/ops/planner',
    name: 'Planner',
    version: '2',
    description: 'Plans',
    status: 'online',
  };
  t.strictSame(await api.ok('GET', path), entry);
  t.strictSame(await api.ok('GET', '/a2a/cards/list?org_id=acme'), [entry]);
  t.has(await api.ok('GET', '/a2a/agent-card?agent=planner'), {
    name: 'planner',
    description: 'Plans',
    inbox: inboxOf('planner'),
    openTasks: 0,
  });
  const { length } = await api.ok('GET', '/a2a/agent-card');
  t.has(await api.ok('GET', '/a2a/health'), {
    status: 'ok',
    gatewayId: 'actormesh',
    agentCount: length,
  });
  const beat = () =>
    api.ok('POST', '/a2a/heartbeat', { orgId: 'acme', unitId: 'ops', agentId: 'planner' });
  t.strictSame(await beat(), { ok: true });

  t.equal((await api.request('DELETE', '/a2a/cards/card/acme/sales/planner')).status, 404);
  t.equal((await api.request('DELETE', path)).status, 204);
  t.equal((await api.request('GET', '/a2a/agent-card?agent=planner')).status, 404);
  t.has(await beat(), { ok: false });
});

t.test('bad input is refused with its cause', async (t) => {
  const agent = await curlAgent(api, 'strict');
  const absent = '00000000-0000-8000-8000-000000000000';
  const deep = `{"targetAgent":"strict","message":${'['.repeat(50_000)}${']'.repeat(50_000)}}`;
  for (const [method, path, body, status, pattern] of [
    [
      'POST',
      '/a2a/tasks',
      { targetAgent: 'strict' },
      400,
      { error: 'bad_request', message: /'message'/ },
    ],
    ['POST', '/a2a/tasks', { targetAgent: 'nobody', message: 'x' }, 400, { code: 'UNKNOWN_AGENT' }],
    [
      'POST',
      '/a2a/tasks',
      { targetAgent: 'strict', message: 'x', contextId: 'a\nb' },
      400,
      { message: /contextId/ },
    ],
    [
      'POST',
      '/a2a/tasks',
      { targetAgent: 'strict', message: 'x', taskId: absent },
      404,
      { error: 'not_found' },
    ],
    [
      'POST',
      '/a2a/tasks',
      { targetAgent: 'strict', message: 'x'.repeat(100_000) },
      413,
      { code: 'TASK_TOO_LARGE' },
    ],
    ['POST', '/a2a/tasks', deep, 400, { message: /nested/ }],
    ['GET', `/a2a/tasks/${absent}`, undefined, 404, { error: 'not_found', taskId: absent }],
    ['DELETE', '/a2a/tasks/x', undefined, 404, { error: 'not_cancellable', taskId: 'x' }],
    [
      'POST',
      `/a2a/tasks/${absent}/reply`,
      { taskEpoch: 1, state: 'working' },
      404,
      { code: 'TASK_NOT_FOUND' },
    ],
    ['POST', `/a2a/tasks/${absent}/reply`, { taskEpoch: 1 }, 400, { error: /'state'/ }],
    ['POST', `/a2a/tasks/${absent}/reply`, { state: 'working' }, 400, { error: /'taskEpoch'/ }],
    ['POST', '/a2a/agent-card', { name: 'a/b' }, 400, { code: 'INVALID_NAME' }],
    [
      'POST',
      '/a2a/agent-card',
      { name: 'a', url: 'http://127.0.0.1:1/' },
      400,
      { code: 'EGRESS_REFUSED' },
    ],
  ]) {
    t.match(await api.request(method, path, body), { status, body: pattern }, `${method} ${path}`);
  }

  await send(api, 'strict');
  const dispatch = await agent.next();
  t.equal((await reply(api, dispatch, 'working', 'x'.repeat(99_000))).status, 200);
  t.equal((await reply(api, dispatch, 'working', 'x'.repeat(1000))).status, 413);
  t.equal(
    (await reply(api, dispatch, 'failed', 'x'.repeat(1000))).status,
    200,
    'a full task can still end',
  );
});

t.test('content comes out as it went in, and the trace goes along', async (t) => {
  await curlAgent(api, 'faithful');
  const body = '{"targetAgent":"faithful","message":{"__proto__":{"a":1},"s":"\\ud800"}}';
  await api.ok('POST', '/a2a/tasks', body, { headers: { traceparent: TRACEPARENT } });
  const {
    text,
    body: [entry],
  } = await api.request('GET', '/events/poll?clientId=faithful&timeoutMs=20000');
  t.match(text, '"data":{"__proto__":{"a":1},"s":"\\ud800"}');
  t.equal(entry.traceparent, TRACEPARENT);
});

t.test('tasks are counted', async (t) => {
  const { a2a, a2a_tasks_active } = await api.admin('GET', '/metrics');
  const { total } = await api.ok('GET', '/a2a/tasks');
  t.equal(a2a.a2a_tasks_submitted, total);
  t.equal(
    a2a.a2a_tasks_completed + a2a.a2a_tasks_failed + a2a.a2a_tasks_canceled + a2a_tasks_active,
    total,
  );
  t.ok(a2a_tasks_active > 0 && a2a.a2a_tasks_canceled > 0);
});
