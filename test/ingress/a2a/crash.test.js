import t from 'tap';
import { deferred } from '../../../dist/src/lib/async.js';
import { startAgent } from '../../agents/support.js';
import { spawnMesh } from '../../support/process.js';
import { BINDINGS, collect, gistOf, message, stateOf, stockClient, textOf } from './support.js';

t.test('the gateway is killed after chunk 2 of 5, and stock clients get all five', async (t) => {
  const first = await spawnMesh(t);
  const back = deferred();
  t.teardown(back.resolve);
  let runs = 0;
  const handler = async function* () {
    runs += 1;
    yield* ['1', '2'];
    await back.promise;
    yield* ['3', '4', '5'];
  };
  const agent = await startAgent(t, first, 'chunks', handler, { retryForMs: 60_000 });

  const callers = [];
  for (const binding of BINDINGS) {
    const client = await stockClient(first, 'chunks', binding);
    const events = client.stream({ message: message('go') });
    const { id } = (await events.next()).value.task;
    while (gistOf((await events.next()).value) !== '2');
    callers.push({ client, id, broken: t.rejects(collect(events), 'a cut stream is an error') });
  }
  await first.kill();
  await Promise.all(callers.map(({ broken }) => broken));
  await spawnMesh(t, { data: first.data, port: first.port });

  const resumed = [];
  for (const { client, id } of callers) {
    const events = client.subscribe({ id });
    resumed.push({ client, id, events, snapshot: (await events.next()).value.task });
  }
  back.resolve();
  for (const { client, id, events, snapshot } of resumed) {
    const rest = (await collect(events)).map(gistOf);
    t.strictSame([textOf(snapshot.artifacts[0]), ...rest], ['12', '3', '4', '5', 'COMPLETED']);
    await t.rejects(collect(client.subscribe({ id })), { name: 'UnsupportedOperationError' });
    const task = await client.get({ id });
    t.strictSame([stateOf(task), task.artifacts.map(textOf)], ['COMPLETED', ['12345']]);
  }
  t.equal(runs, BINDINGS.length);
  await agent.stop();
});
