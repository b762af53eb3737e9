import t from 'tap';
import { taskAddress } from '../../dist/src/actors/tasks/protocol.js';
import { deferred } from '../../dist/src/lib/async.js';
import { curlAgent, reply, send, show, startAgent, stream, wait } from '../agents/support.js';
import { ownerOf, persist, spawnNodes } from '../support/cluster.js';
import { startNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';

const { urls } = await startNats(t);
const { nodes } = await spawnNodes(t, { urls });
const [a, b, c] = nodes.map(({ api }) => api);

t.test('stream on one node, reply through another, cancel on a third', async (t) => {
  const agent = await curlAgent(b, 'spread');
  const id = await send(c, 'spread');
  t.equal((await a.ok('GET', '/a2a/tasks?agent=spread')).total, 1);
  const streams = await Promise.all([a, b, c].map((api) => stream(t, api, id)));
  const dispatch = await agent.next();
  await Promise.all(['x', 'y', 'z'].map((text) => reply(b, dispatch, 'working', text)));
  await c.ok('DELETE', `/a2a/tasks/${id}`);
  const [first, ...others] = await Promise.all(streams.map((each) => each.ended()));
  t.strictSame(
    first.map(([state]) => state),
    ['SUBMITTED', 'working', 'working', 'working', 'cancelled'],
  );
  t.strictSame(others, [first, first]);
  t.equal((await reply(a, dispatch, 'completed')).status, 409);
});

t.test("a task's numbers pass through three nodes as they were written", async (t) => {
  const data = '{"userId":1746714878034235397,"all":[1.10,1e400,-0]}';
  const agent = await startAgent(t, b, 'numbers', (task) => task.data, { exactNumbers: true });
  const { taskId } = await a.ok(
    'POST',
    '/a2a/tasks',
    `{"targetAgent":"numbers","message":${data}}`,
  );
  t.match((await c.request('GET', `/a2a/tasks/${taskId}/wait`)).text, `"output":${data}`);
  await agent.stop();
});

t.test('an agent that is paused past its lease cannot change the result', async (t) => {
  const card = { mesh: { leaseMs: 1500 } };
  const [one, two] = [
    await curlAgent(a, 'paused', card, 'one'),
    await curlAgent(b, 'paused', card, 'two'),
  ];
  const id = await send(c, 'paused');
  const held = await one.next();
  await reply(b, await two.next(), 'completed', 'from two');
  t.equal((await reply(a, held, 'completed', 'from one')).status, 409);
  t.has(await show(c, id), { state: 'COMPLETED', output: 'from two' });
});

t.test(
  "the task's node is killed after chunk 2 of 5, and the caller ends with all five",
  async (t) => {
    const killed = deferred();
    t.teardown(killed.resolve);
    let runs = 0;
    await startAgent(
      t,
      { url: nodes.map(({ url }) => url) },
      'chunks',
      async function* () {
        runs += 1;
        yield* ['1', '2'];
        await killed.promise;
        yield* ['3', '4', '5'];
      },
      { retryForMs: 60_000 },
    );
    const id = await send(a, 'chunks');
    const victim = await ownerOf(nodes, taskAddress('default', id));
    const { api } = nodes.find((node) => node !== victim);
    const before = await stream(t, victim.api, id, '0');
    await eventually(() => before.seen().at(-1)?.[1] === '2');
    await victim.kill();
    killed.resolve();

    await persist(() => wait(api, id));
    const after = await stream(t, api, id, before.lastId);
    const chunks = [...before.seen(), ...(await after.ended())].map(([, data]) => data ?? '');
    t.strictSame([chunks.join(''), runs], ['12345', 1]);
  },
);
