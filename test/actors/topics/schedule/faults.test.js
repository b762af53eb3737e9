import t from 'tap';
import { range } from '../../../../dist/src/lib/collections.js';
import { MeshError } from '../../../../dist/src/model/errors.js';
import { storedIds } from '../../../ingress/support.js';
import { event } from '../../../support/api.js';
import { clockAhead } from '../../../support/clock.js';
import { persist } from '../../../support/cluster.js';
import { memoryBroker } from '../../../support/memory-broker.js';
import { startMesh } from '../../../support/mesh.js';
import { SABOTAGED, spawnMesh } from '../../../support/process.js';
import { eventually } from '../../../support/wait.js';
import { rowsIn, spyOnStorage } from '../storage-spy.js';
import { HOUR_MS, scheduledOf, schedulesOf, timeIn, untilFired } from './support.js';

const runtime = { topicDefaults: { partitions: 1 } };
const padded = (id, bytes = 1000) => event(id, { data: 'x'.repeat(bytes) });

t.test('writes that fail, applied or not, neither lose nor repeat a firing', async (t) => {
  const faults = { 'state.write': [], 'log.append': [] };
  function wrapStorage(storage) {
    for (const [name, kind] of [
      ['state.write', 'schedule/'],
      ['log.append', 'partition/'],
    ]) {
      const [port, method] = name.split('.');
      const real = storage[port][method].bind(storage[port]);
      storage[port][method] = async (fence, ...rest) => {
        const fault = fence.actor.startsWith(kind) ? faults[name].shift() : undefined;
        const result = fault === 'before' ? undefined : await real(fence, ...rest);
        if (fault) throw new MeshError('STORAGE_FULL', 'no room');
        return result;
      };
    }
    return storage;
  }
  const { api } = await startMesh(t, { workers: 1, runtime }, { wrapStorage });
  const ids = range(40).map(String);
  const deliverAt = timeIn(500);
  await api.publish(
    't',
    ids.map((id) => padded(id, 50_000)),
    { deliverAt },
  );
  faults['state.write'].push('after', undefined, 'before', 'after');
  faults['log.append'].push('before', 'after');
  await untilFired(api, 't');
  t.strictSame(await storedIds(api, 't'), ids);
});

t.test('after a killed worker, a killed process and downtime, each fires once', async (t) => {
  const first = await spawnMesh(t);
  const ids = range(6000).map(String);
  const events = ids.map((id) => padded(id));
  await first.api.publish('t', events, { delayMs: HOUR_MS });
  const { put } = schedulesOf(first.api, 't');
  const recurring = { event: event('template'), everyMs: 10 * 60_000 };
  const { nextAt } = await put('tick', recurring);
  await put('once', { event: event('once'), delayMs: HOUR_MS });
  await first.kill();

  const start = (more = []) =>
    spawnMesh(t, { data: first.data, nodeArgs: [...clockAhead(2 * HOUR_MS), ...more] });
  const second = await start(SABOTAGED);
  second.child.stdin.write('kill 0.9\n');
  await eventually(() => second.stderr.includes('replacing a worker'));
  await second.kill();

  const { api } = await start();
  const again = await persist(() => schedulesOf(api, 't').put('tick', recurring));
  await eventually(async () => {
    const { events, schedules } = await scheduledOf(api, 't');
    return events === 0 && schedules === 1;
  });
  t.strictSame((await storedIds(api, 't')).sort(), [...ids, 'once', `tick@${nextAt}`].sort());
  t.equal((Date.parse(again.nextAt) - Date.parse(nextAt)) % recurring.everyMs, 0);
  const retry = await api.publish('t', events[0], { delayMs: HOUR_MS });
  t.ok(retry.duplicate, 'downtime does not count against the retry window');
});

t.test('an event that a broker refuses waits again, and delays no other', async (t) => {
  const broker = memoryBroker();
  const { api, logs } = await startMesh(t, { workers: 1, runtime }, { broker: () => broker });
  const events = [event('a'), padded('large', 3000), event('b'), padded('too', 3000), event('c')];
  await api.publish('t', events, { delayMs: 0 });
  await api.publish('t', event('a'), { delayMs: 1 });
  await untilFired(api, 't');
  t.strictSame(
    broker.topics.get('t').logs[0].records.map(({ value }) => JSON.parse(Buffer.from(value)).id),
    ['a', 'b', 'c', 'a'],
  );
  t.match(await scheduledOf(api, 't'), { events: 2 });
  t.match(
    logs.filter(({ level }) => level === 50),
    { length: 1, 0: { cause: /at most 2000/ } },
  );
});

t.test('an actor leaves memory until its time, and a deleted topic leaves nothing', async (t) => {
  const spy = spyOnStorage();
  const brief = { ...runtime, passivateAfterMs: 20, limits: { retryWindowMs: 50 } };
  const { api, server, data } = await startMesh(t, { workers: 1, runtime: brief }, spy);
  await api.subscribe('c', 't');
  const far = range(10).map((id) => padded(id, 600_000));
  await api.publish('t', far, { delayMs: HOUR_MS });
  await schedulesOf(api, 't').put('a', { event: event(1), cron: '@yearly' });
  const starts = () =>
    spy.actorsOf('state.claim').filter((actor) => /^schedule\/.*\/0$/.test(actor));
  await api.publish('t', event('near'), { delayMs: 2300 });
  const before = starts().length;
  t.match(await api.receive('c', 1), [{ event: { id: 'near' } }]);
  t.ok(starts().length > before, 'the wake index has started it');
  t.notOk((await api.publish('t', far[0], { delayMs: HOUR_MS })).duplicate, 'the window has ended');

  await api.ok('POST', '/events/unsubscribe', { clientId: 'c', delete: true });
  await api.admin('DELETE', '/topics/t');
  await eventually(() => spy.claimed().length === 0, 'all actors to be forgotten');
  await server.close();
  const tables = ['log', 'log-heads', 'state', 'state-heads', 'wakes'];
  t.strictSame(Object.values(await rowsIn(data, tables)), [0, 0, 0, 0, 0]);
});
