import { TaskNotCancelableError, TaskNotFoundError } from 'a2a-sdk-v03/client';
import { askForInput } from 'actormesh/agent';
import t from 'tap';
import { curlAgent, reply, send, show, startAgent, wait } from '../../agents/support.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import {
  BINDINGS,
  collect,
  executorOf,
  gistOf,
  message,
  messageV03,
  stateOf,
  stockClient,
  stockClientV03,
  textOf,
} from './support.js';

const { api } = await startMesh(t, { workers: 1 });
const chunk = (text) => ({
  artifactUpdate: { artifact: { artifactId: 'a', parts: [{ text }] }, append: true },
});
await Promise.all([
  startAgent(t, api, 'words', async function* ({ text }) {
    yield* text.split(' ');
  }),
  startAgent(t, api, 'asks', ({ turn, text }) =>
    turn === 1 ? askForInput('who?') : `hello ${text}`,
  ),
  startAgent(t, api, 'mirror', ({ message }) => message.parts),
  startAgent(t, api, 'direct', executorOf({ message: message('at once', { role: 'ROLE_AGENT' }) })),
  startAgent(t, api, 'appends', executorOf(chunk('first '), chunk('second'))),
]);
const AT_ONCE = { returnImmediately: true };

for (const [index, binding] of BINDINGS.entries()) {
  const clientOf = (agent) => stockClient(api, agent, binding);

  t.test(`${binding}: a send waits for the answer, and a stream has it in order`, async (t) => {
    const client = await clientOf('words');
    t.equal(client.protocolName, binding);
    const task = await client.send(message('a b c', { contextId: 'talk' }));
    t.strictSame(
      [stateOf(task), textOf(task.artifacts[0]), task.contextId],
      ['COMPLETED', 'abc', 'talk'],
    );
    const events = await collect(client.stream({ message: message('x y') }));
    t.strictSame(events.map(gistOf), ['task SUBMITTED', 'WORKING', 'x', 'y', 'COMPLETED']);
  });

  t.test(`${binding}: a question ends a stream, but not a subscription`, async (t) => {
    const client = await clientOf('asks');
    const asked = await collect(client.stream({ message: message('hi') }));
    t.strictSame(asked.map(gistOf), ['task SUBMITTED', 'WORKING', 'INPUT_REQUIRED']);
    t.equal(textOf(asked.at(-1).statusUpdate.status.message), 'who?');
    const { id } = asked[0].task;
    const following = client.subscribe({ id });
    t.equal(gistOf((await following.next()).value), 'task INPUT_REQUIRED');

    await t.rejects(client.send(message('me', { taskId: id, contextId: 'other' })), /contextId/);
    const task = await client.send(message('me', { taskId: id }), { historyLength: 2 });
    t.strictSame(task.history.map(textOf), ['who?', 'me']);
    const rest = (await collect(following)).map(gistOf);
    t.strictSame(rest, ['SUBMITTED', 'WORKING', 'hello me', 'COMPLETED']);
    t.strictSame((await client.get({ id })).history.map(textOf), ['hi', 'who?', 'me']);
    t.equal((await client.get({ id, historyLength: 0 })).history, undefined);

    const unsupported = { name: 'UnsupportedOperationError' };
    await t.rejects(client.send(message('more', { taskId: id })), unsupported);
    await t.rejects(collect(client.subscribe({ id })), unsupported);
    await t.rejects(client.cancel({ id }), { name: 'TaskNotCancelableError' });
    const notFound = { name: 'TaskNotFoundError' };
    await t.rejects(client.send(message('x', { taskId: 'mine' })), notFound);
    await t.rejects((await clientOf('words')).get({ id }), notFound, "it is another agent's");
  });

  t.test(`${binding}: the caller hangs up after the first event`, async (t) => {
    const agent = await curlAgent(api, `left-${index}`);
    const client = await clientOf(`left-${index}`);
    const hangUp = new AbortController();
    const { value } = await client.stream({ message: message('go') }, hangUp).next();
    hangUp.abort();
    t.equal((await reply(api, await agent.next(), 'completed', 'done')).status, 200);
    t.has(await wait(api, value.task.id), { state: 'COMPLETED', output: 'done' });
  });

  t.test(`${binding}: a cancel ends a subscription, and may be repeated`, async (t) => {
    await curlAgent(api, 'idle');
    const client = await clientOf('idle');
    const { id } = await client.send(message('x'), AT_ONCE);
    const following = client.subscribe({ id });
    await following.next();
    const states = [await client.cancel({ id }), await client.cancel({ id })].map(stateOf);
    t.strictSame(states, ['CANCELED', 'CANCELED']);
    t.strictSame((await collect(following)).map(gistOf), ['CANCELED']);
  });

  t.test(`${binding}: a list comes in pages, the last change first`, async (t) => {
    const name = `listed-${index}`;
    await curlAgent(api, name);
    const client = await clientOf(name);
    const tasks = [];
    for (const contextId of ['a', 'a', 'b', 'b', 'b'])
      tasks.push(await client.send(message('x', { contextId }), AT_ONCE));
    await eventually(() => Date.now() > Date.parse(tasks.at(-1).status.timestamp));
    const artifact = { artifactId: 'a', parts: [{ text: 'so far' }] };
    const [{ id }] = tasks;
    await reply(api, { taskid: id, taskepoch: 1 }, 'working', undefined, {
      updates: [{ artifact }],
    });

    const pages = [await client.list({ pageSize: 2 })];
    while (pages.at(-1).nextPageToken)
      pages.push(await client.list({ pageSize: 2, pageToken: pages.at(-1).nextPageToken }));
    t.strictSame(
      pages.map((page) => `${page.tasks.length} of ${page.totalSize}`),
      ['2 of 5', '2 of 5', '1 of 5'],
    );
    const listed = pages.flatMap((page) => page.tasks);
    t.strictSame(listed.map((task) => task.id).sort(), tasks.map((task) => task.id).sort());
    t.strictSame([listed[0].id, listed[0].artifacts], [id, undefined]);
    t.equal((await client.list({ contextId: 'b' })).totalSize, 3);
    const since = await client.list({ statusTimestampAfter: listed[0].status.timestamp });
    t.equal(since.totalSize, 1);
    const working = await client.list({ status: 'TASK_STATE_WORKING', includeArtifacts: true });
    t.strictSame(
      working.tasks.map((task) => task.artifacts),
      [[artifact]],
    );
  });

  t.test(`${binding}: a direct reply is a message, unless a stream has had the task`, async (t) => {
    const client = await clientOf('direct');
    const answer = await client.send(message('x', { contextId: 'c' }));
    t.strictSame([textOf(answer), answer.contextId, answer.taskId], ['at once', 'c', undefined]);
    const events = await collect(client.stream({ message: message('x') }));
    t.strictSame(events.map(gistOf), ['task SUBMITTED', 'COMPLETED']);
    t.equal(textOf(events[1].statusUpdate.status.message), 'at once');
  });

  t.test(`${binding}: a first chunk with append: true is kept`, async (t) => {
    const { artifacts } = await (await clientOf('appends')).send(message('x'));
    t.strictSame(artifacts.map(textOf), ['first second']);
  });

  t.test(`${binding}: a message that is sent again makes no second task`, async (t) => {
    const client = await clientOf('words');
    const sent = message('once');
    const { id } = await client.send(sent);
    t.equal((await client.send(sent)).id, id);
    const again = await collect(client.stream({ message: sent }));
    t.strictSame([again.map(gistOf), again[0].task.id], [['task COMPLETED'], id]);
    await t.rejects(client.send({ ...sent, parts: [{ text: 'other' }] }), /another message/);
  });

  t.test(`${binding}: a task that is made on one face is read on the others`, async (t) => {
    const client = await clientOf('words');
    const id = await send(api, 'words', 'p q', { sync: true });
    t.equal(textOf((await client.get({ id })).artifacts[0]), 'pq');
    const task = await client.send(message('r s'));
    t.has(await show(api, task.id), { state: 'COMPLETED', output: 'rs' });
    const old = await (await stockClientV03(api, 'words')).getTask({ id: task.id });
    t.strictSame([old.status.state, textOf(old.artifacts[0])], ['completed', 'rs']);
  });
}

const gistOfV03 = ({ kind, status, artifact, final }) =>
  artifact ? textOf(artifact) : `${kind} ${status.state}${final ? ' final' : ''}`;

t.test('0.3: a send blocks unless told not to, and may get a direct reply', async (t) => {
  const client = await stockClientV03(api, 'words');
  const task = await client.sendMessage({ message: messageV03('a b') });
  t.strictSame([gistOfV03(task), textOf(task.artifacts[0])], ['task completed', 'ab']);
  const configuration = { blocking: false };
  const early = await client.sendMessage({ message: messageV03('a'), configuration });
  t.equal(gistOfV03(early), 'task submitted');
  const direct = await stockClientV03(api, 'direct');
  t.has(await direct.sendMessage({ message: messageV03('x') }), { kind: 'message', role: 'agent' });
});

t.test('0.3: only the last event of a stream is final', async (t) => {
  const client = await stockClientV03(api, 'asks');
  const asked = await collect(client.sendMessageStream({ message: messageV03('hi') }));
  t.strictSame(asked.map(gistOfV03), [
    'task submitted',
    'status-update working',
    'status-update input-required final',
  ]);
  const [{ id }] = asked;
  const following = client.resubscribeTask({ id });
  t.equal(gistOfV03((await following.next()).value), 'task input-required');
  await client.sendMessage({ message: messageV03('me', { taskId: id }) });
  t.strictSame((await collect(following)).map(gistOfV03), [
    'status-update submitted',
    'status-update working',
    'hello me',
    'status-update completed final',
  ]);
  t.strictSame((await client.getTask({ id, historyLength: 1 })).history.map(textOf), ['me']);
  await t.rejects(client.cancelTask({ id }), TaskNotCancelableError);
  await t.rejects(client.getTask({ id: 'none' }), TaskNotFoundError);
  await t.rejects(collect(client.resubscribeTask({ id })), /./);

  const other = await client.sendMessage({ message: messageV03('hi') });
  t.equal(gistOfV03(await client.cancelTask({ id: other.id })), 'task canceled');
});

t.test('0.3: files and data reach the agent as parts of 1.0, and come back', async (t) => {
  const parts = [
    { kind: 'file', file: { bytes: 'AP8=', mimeType: 'image/png', name: 'p.png' } },
    { kind: 'file', file: { uri: 'urn:example:file' } },
    { kind: 'data', data: { snake_case: null } },
  ];
  const client = await stockClientV03(api, 'mirror');
  const task = await client.sendMessage({ message: messageV03('', { parts }) });
  t.strictSame(task.history[0].parts, parts);
  t.strictSame((await show(api, task.id)).output, [
    { raw: 'AP8=', mediaType: 'image/png', filename: 'p.png' },
    { url: 'urn:example:file' },
    { data: { snake_case: null } },
  ]);
});

t.test('a list from the time that a task shows has that task', async (t) => {
  await curlAgent(api, 'timed');
  const client = await stockClient(api, 'timed');
  const missed = [];
  // Enough of them that a millisecond ends in the middle of some.
  const sendAndList = async () => {
    for (let sent = 0; sent < 25; sent++) {
      const { contextId, status } = await client.send(message('x'.repeat(20_000)), AT_ONCE);
      const page = await client.list({ contextId, statusTimestampAfter: status.timestamp });
      if (page.totalSize !== 1) missed.push(contextId);
    }
  };
  await Promise.all(Array.from({ length: 8 }, sendAndList));
  t.strictSame(missed, []);
});
