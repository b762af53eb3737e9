import t from 'tap';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { attemptsOf, NO_BACKOFF, plain, scene } from './support.js';
import { rowsIn, spyOnStorage } from './storage-spy.js';

// Any request would start the actor, so these tests watch the storage instead.

const spy = spyOnStorage();
const runtime = { passivateAfterMs: 20 };
const { api } = await startMesh(t, { runtime }, spy);

/** How often the partition that was last written to has been started. */
function watchStarts() {
  const actor = spy.actorsOf('log.append').at(-1);
  const starts = () => spy.actorsOf('state.claim').filter((each) => each === actor).length;
  const before = starts();
  return { actor, restarts: () => starts() - before };
}

t.test(
  'a partition that was passivated still knows its acks and the deduplication window',
  async (t) => {
    const s = await scene(api, NO_BACKOFF);
    await s.publish(plain('a', 'b', 'c'));
    const { restarts } = watchStarts();
    const consumer = await api.socket(`/events/stream?clientId=${s.name}`);
    await eventually(() => consumer.messages.length === 3);
    await api.ack(JSON.parse(consumer.messages[1]));
    consumer.terminate();
    await s.reported({ inFlight: 0 });

    const before = restarts();
    await eventually(async () => {
      await new Promise((resolve) => setTimeout(resolve, 2 * runtime.passivateAfterMs));
      await s.admin('GET');
      return restarts() > before;
    });
    t.has(await s.publish(event('b')), { duplicate: true, offset: 1 });
    t.strictSame(attemptsOf(await s.take()), ['a#2', 'c#2']);
  },
);

t.test('the wake index ends a lease that nobody is watching', async (t) => {
  const s = await scene(api, { maxAttempts: 1, ackTimeoutMs: 1000 });
  await s.publish(event('a'));
  const { actor, restarts } = watchStarts();
  await s.take();
  await api.ok('POST', '/events/unsubscribe', { clientId: s.name });
  const before = restarts();
  await eventually(() => spy.actorsOf('log.append').at(-1) !== actor, 'the dead letter');
  t.ok(restarts() > before);
  t.has(await s.dead(1), [{ event: { id: 'a' }, reason: 'ack timeout' }]);
});

t.test('the wake index trims a log that nobody is using', async (t) => {
  const s = await scene(api, {}, { retentionMs: 1000 });
  await s.publish(event('a'));
  const { actor, restarts } = watchStarts();
  await eventually(() => spy.actorsOf('log.trim').includes(actor), 'the trim');
  t.ok(restarts() > 0);
  await s.reported({ lostToRetention: 1, backlog: 0 });
});

t.test('drained lite topics, and deleted topics, leave nothing behind', async (t) => {
  const spy = spyOnStorage();
  const { api, server, data } = await startMesh(
    t,
    { runtime: { ...runtime, limits: { retryWindowMs: 50 } } },
    spy,
  );
  const lite = (verb, name) => `/events/lite/${verb}?topic=chat&lite=${name}&timeoutMs=0`;
  for (const name of ['drained', 'kept']) await api.ok('POST', lite('publish', name), event(name));
  const { body, headers } = await api.request('GET', lite('poll', 'drained'));
  t.has(body, [{ id: 'drained' }]);
  await api.ok('GET', `${lite('poll', 'drained')}&after=${headers.get('actormesh-after')}`);
  t.strictSame(await api.ok('GET', lite('poll', 'unused')), []);

  const s = await scene(api);
  await s.publish(event('a'));
  await s.take();
  await api.admin('DELETE', `/topics/${s.name}`);
  await s.admin('DELETE');

  const isKept = (actor) => actor.endsWith('*kept');
  await eventually(() => spy.claimed().every(isKept), 'all others to be forgotten');
  await server.close();
  const rows = await rowsIn(data, ['log', 'log-heads', 'state', 'state-heads', 'wakes']);
  t.strictSame(rows, { log: 1, 'log-heads': 1, state: 1, 'state-heads': 1, wakes: 1 });
});
