import t from 'tap';
import { range } from '../../../../../dist/src/lib/collections.js';
import { MeshError } from '../../../../../dist/src/model/errors.js';
import { event } from '../../../../support/api.js';
import { persist } from '../../../../support/cluster.js';
import { memoryBroker } from '../../../../support/memory-broker.js';
import { startMesh } from '../../../../support/mesh.js';
import { eventually } from '../../../../support/wait.js';
import { rowsIn, spyOnStorage } from '../../storage-spy.js';
import { HOUR_MS, idsOf, scene } from '../../support.js';

const dedupe = { windowMs: 30 * 24 * HOUR_MS };
const real = memoryBroker();
const broker = { ...real };
const parts = { broker: () => broker };
const inLmdb = (await startMesh(t, { workers: 1 })).api;
const inBroker = (await startMesh(t, { workers: 1 }, parts)).api;

let edits = 0;
/** Never equal to an earlier one, so that the deduplication window does not know it. */
const edited = (id, fields) => event(id, { data: ++edits, ...fields });

for (const [place, api] of Object.entries({ LMDB: inLmdb, 'a broker': inBroker })) {
  t.test(`in ${place}, one event is stored for each source, id and key`, async (t) => {
    const { publish, receive } = await scene(api, {}, { dedupe });
    await publish(edited('before'));
    const { offset } = await publish(edited('a'));
    t.has(await publish(edited('a', { type: 'other' })), { duplicate: true, offset });
    t.has(await publish(['b', 'a', 'b', 'c', 'b'].map((id) => edited(id))), { duplicates: 3 });
    t.has(await publish(edited('a', { source: '/other' })), { duplicate: false });
    t.has(await publish(edited('a', { partitionkey: 'k' })), { duplicate: false });
    const together = await Promise.all(range(10).map(() => publish(edited('d'))));
    t.equal(together.filter(({ duplicate }) => !duplicate).length, 1);

    const entries = await receive(7);
    t.strictSame(idsOf(entries), ['before', 'a', 'b', 'c', 'a', 'a', 'd']);
    t.strictSame([...new Set(together.map(({ offset }) => offset))], [entries[6].offset]);
    t.has(await publish(edited('c')), { duplicate: true, offset: entries[3].offset });
  });

  t.test(`in ${place}, it covers mail, but not dead letters and replays`, async (t) => {
    const { name, publish, take, receive, dead } = await scene(api, {}, { dedupe });
    await api.admin('PUT', `/topics/${name}_DLQ`, { dedupe });
    await publish(edited('a'));
    await api.publish(name, [edited('a'), edited('b'), edited('b')], { durability: 'local' });
    await api.publish(name, edited('end'), { durability: 'local' });
    const entries = await receive(3, { ack: false });
    t.strictSame(idsOf(entries), ['a', 'b', 'end']);
    t.has(await publish(edited('b')), { duplicate: true, offset: entries[1].offset });

    await api.nack([entries[0]], { deadLetter: true });
    await dead(1);
    await api.admin('POST', `/dead-letters/replay?topic=${name}`, {});
    await api.nack(await take(), { deadLetter: true });
    t.strictSame(idsOf(await dead(1)), ['a']);
  });
}

t.test('the setting may be made, changed and taken off on a live topic', async (t) => {
  const { name, publish } = await scene(inLmdb);
  const set = (dedupe) => inLmdb.admin('PUT', `/topics/${name}`, { dedupe });
  const first = edited('retried');
  await publish([first, edited('a')]);
  t.strictSame((await set(dedupe)).dedupe, dedupe);
  t.has(await publish(edited('a')), { duplicate: false, offset: 2 }, 'earlier ids are unknown');
  t.has(await publish([edited('a'), edited('b'), first]), { duplicates: 2 });
  t.has(await publish(edited('retried')), { duplicate: true, offset: 0 });

  t.equal((await set(null)).dedupe, null);
  t.has(await publish(edited('a')), { duplicate: false });
  await set(dedupe);
  t.has(await publish(edited('b')), { duplicate: false }, 'the ids were forgotten');
  await set({ windowMs: 20 });
  await eventually(async () => !(await publish(edited('b'))).duplicate, 'the window to end');
  await t.rejects(set({ windowMs: dedupe.windowMs + 1 }), { status: 400, message: /windowMs/ });
});

t.test('an id is known if the broker stored its event but the turn failed', async (t) => {
  const { name, publish } = await scene(inBroker, {}, { dedupe });
  await publish(edited('first'));
  // As if other producers had written much since.
  real.topics.get(name).logs[0].endOffset += 200_000;
  await inBroker.admin('GET', `/topics/${name}`);
  const offsets = [];
  for (const id of ['a', 'b']) {
    broker.append = async (...args) => {
      broker.append = real.append;
      offsets.push((await real.append(...args)).offsets[0]);
      throw new MeshError('UNAVAILABLE', 'away');
    };
    while (broker.append !== real.append) await publish(edited(id)).catch(() => {});
  }
  for (const [at, id] of ['a', 'b'].entries())
    t.has(await persist(() => publish(edited(id))), { duplicate: true, offset: offsets[at] });
});

t.test('ids outlast their events and a restart, and leave nothing behind', async (t) => {
  // Enough for a run on disk.
  const ids = range(15_000);
  const publishAll = async (api, topic) =>
    (
      await api.publish(
        topic,
        ids.map((id) => edited(id)),
      )
    ).duplicates;
  const runtime = { passivateAfterMs: 20, limits: { retryWindowMs: 1 } };
  const before = await startMesh(t, { workers: 1, runtime });
  for (const topic of ['deleted', 'expired']) {
    await before.api.admin('PUT', `/topics/${topic}`, { partitions: 1, retentionMs: 1, dedupe });
    t.equal(await publishAll(before.api, topic), 0);
  }
  await before.server.close();

  const spy = spyOnStorage();
  const { api, server } = await startMesh(t, { workers: 1, runtime, data: before.data }, spy);
  await eventually(async () => (await api.admin('GET', '/topics/deleted')).events === 0);
  t.equal(await publishAll(api, 'deleted'), ids.length);
  await api.admin('DELETE', '/topics/deleted');
  await api.admin('PUT', '/topics/expired', { dedupe: { windowMs: 1 } });
  const freed = () => spy.actorsOf('state.forget').filter((actor) => actor.startsWith('ids/'));
  await eventually(() => freed().length === 2, 'the runs to go');
  await eventually(async () => (await api.admin('GET', '/topics/expired')).events === 0);
  await eventually(() => spy.claimed().length === 1, 'all but one partition to go');
  await server.close();
  t.strictSame(await rowsIn(before.data, ['log', 'log-heads']), { log: 0, 'log-heads': 1 });
});
