import t from 'tap';
import { deferred } from '../../../dist/src/lib/async.js';
import { send, show, startAgent, stream } from '../../agents/support.js';
import { spawnMesh } from '../../support/process.js';
import { eventually } from '../../support/wait.js';

t.test('the gateway is killed after chunk 2 of 5, and the caller ends with all five', async (t) => {
  const first = await spawnMesh(t);
  const killed = deferred();
  t.teardown(killed.resolve);
  let runs = 0;
  const agent = await startAgent(
    t,
    first,
    'chunks',
    async function* () {
      runs += 1;
      yield* ['1', '2'];
      await killed.promise;
      yield* ['3', '4', '5'];
    },
    { retryForMs: 60_000 },
  );
  const id = await send(first.api, 'chunks');
  const before = await stream(t, first.api, id, '0');
  await eventually(() => before.seen().at(-1)?.[1] === '2');
  await first.kill();
  killed.resolve();

  const { api } = await spawnMesh(t, { data: first.data, port: first.port });
  const after = await stream(t, api, id, before.lastId);
  const chunks = [...before.seen(), ...(await after.ended())].map(([, data]) => data ?? '');
  t.strictSame([chunks.join(''), runs], ['12345', 1]);
  t.has(await show(api, id), { state: 'COMPLETED', output: '12345', taskEpoch: 1 });
  await agent.stop();
});
