import { crc32 } from 'node:zlib';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { binaryHeaders } from '../samples.js';
import { hasTopic, idsOf, isRefused, meshSocket, storedIds } from '../support.js';

const { api } = await startMesh(t);

t.test('the partition is the CRC-32 of the key, or else of source and id', async (t) => {
  for (const id of range(8)) {
    const keyed = await api.publish('hash', event(id, { partitionkey: `clé-${id}` }));
    t.equal(keyed.partition, crc32(`clé-${id}`) % 4);
    t.equal((await api.publish('hash', event(id))).partition, crc32(`test\n${id}`) % 4);
  }
});

t.test('a retry is stored once, and the same id with other content is stored', async (t) => {
  const sent = event(1, { datacontenttype: 'application/json', data: { n: 1 } });
  const first = await api.publish('retry', sent);
  const { partition } = first;
  t.strictSame(first, { status: 'accepted', partition, offset: 0, duplicate: false });
  t.strictSame(await api.publish('retry', sent), { ...first, duplicate: true });

  const { data, ...attributes } = sent;
  const headers = binaryHeaders({ attributes });
  const inBinary = await api.ok('POST', '/events/publish?topic=retry', data, { headers });
  t.strictSame(inBinary, { ...first, duplicate: true }, 'in the other mode too');

  t.strictSame(await api.publish('retry', { ...sent, data: { n: 2 } }), { ...first, offset: 1 });
  t.has(await api.publish('retry-elsewhere', sent), { duplicate: false });
  t.strictSame(await storedIds(api, 'retry'), ['1', '1']);
});

t.test('a batch counts its repeats, of itself and of earlier publishes', async (t) => {
  await api.publish('batch', event(1));
  t.strictSame(await api.publish('batch', [event(1), event(2), event(3), event(2)]), {
    status: 'accepted',
    count: 4,
    duplicates: 2,
  });
  t.strictSame((await storedIds(api, 'batch')).sort(), ['1', '2', '3']);
  t.strictSame(await api.publish('batch', []), { status: 'accepted', count: 0, duplicates: 0 });
});

t.test('a retry is recognised after a restart', async (t) => {
  const before = await startMesh(t);
  const first = await before.api.publish('t', event(1));
  await before.server.close();
  const { api } = await startMesh(t, { data: before.data });
  t.strictSame(await api.publish('t', event(1)), { ...first, duplicate: true });
  t.strictSame(await storedIds(api, 't'), ['1']);
});

t.test('durability=local names no place, and its retries are dropped too', async (t) => {
  const keyed = (id) => event(id, { partitionkey: 'k' });
  const local = { durability: 'local' };
  t.strictSame(await api.publish('local', keyed(1), local), { status: 'accepted' });
  t.has(await api.publish('local', [keyed(1), keyed(2)], local), { count: 2 });
  await api.subscribe('local', 'local');
  t.strictSame(idsOf(await api.receive('local', 2)), ['1', '2']);
});

t.test('an invalid event refuses its whole batch, by index, and makes no topic', async (t) => {
  const events = [event(0), event(1), event(2, { source: undefined }), event(3)];
  const lines = events.map((one) => JSON.stringify(one)).join('\n');
  for (const body of [events, lines]) {
    for (const durability of ['full', 'local']) {
      const path = `/events/publish-batch?topic=never&durability=${durability}`;
      const response = await api.request('POST', path, body);
      isRefused(t, response, 400, 'INVALID_EVENT', /"source" is required.*index 2/);
      t.equal(response.body.index, 2);
    }
  }
  t.notOk(await hasTopic(api, 'never'));
});

t.test('with autoCreate off, only an operator makes a topic', async (t) => {
  const { api } = await startMesh(t, { runtime: { autoCreate: false } });
  const uses = [
    ['POST', '/events/publish?topic=t', event(1)],
    ['POST', '/events/publish?topic=t&durability=local', event(2)],
    ['POST', '/events/publish-batch?topic=t', [event(3)]],
    ['POST', '/events/subscribe', { clientId: 'c', topic: 't' }],
    ['POST', '/events/lite/create?topic=t&lite=l'],
    ['POST', '/events/lite/publish?topic=t&lite=l', event(4)],
    ['GET', '/events/lite/poll?topic=t&lite=l'],
  ];
  const waits = [
    ['POST', '/events/request?topic=t', event(5)],
    ['GET', '/events/tail?topic=t'],
  ];
  for (const use of [...uses, ...waits]) {
    isRefused(t, await api.request(...use), 404, 'TOPIC_NOT_FOUND', /no topic "t"/, use[1]);
  }
  const { ask } = await meshSocket(t, api);
  t.has(await ask({ type: 'publish', topic: 't' }, [event(6)]), { code: 'TOPIC_NOT_FOUND' });
  t.strictSame(await api.admin('GET', '/topics'), []);

  await api.admin('PUT', '/topics/t', {});
  for (const use of uses) await t.resolves(api.ok(...use), use[1]);
  t.strictSame(idsOf(await api.receive('c', 3)).sort(), ['1', '2', '3']);
  await api.admin('DELETE', '/topics/t');
  isRefused(t, await api.request(...uses[0]), 404, 'TOPIC_NOT_FOUND', /no topic "t"/);
});
