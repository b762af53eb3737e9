import t from 'tap';
import { range, sum } from '../../dist/src/lib/collections.js';
import { idsOf, numbered, scene } from '../actors/topics/support.js';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { startEndpoint } from './webhook/endpoint.js';

let stateWrites = 0;
function wrapStorage(storage) {
  const write = storage.state.write.bind(storage.state);
  storage.state.write = (fence, change) => {
    if (fence.actor.startsWith('partition/')) stateWrites += change.puts.length;
    return write(fence, change);
  };
  return storage;
}
const security = { gate: { egressAllow: ['127.0.0.1'] } };
const { api, logs } = await startMesh(t, { security }, { wrapStorage });

t.test('webhooks that do not want an event write nothing for it', async (t) => {
  const endpoint = await startEndpoint(t);
  await api.admin('PUT', '/topics/customers', { partitions: 1 });
  const ids = await Promise.all(
    range(50).map((customer) =>
      api.subscribe(`hook${customer}`, 'customers', {
        webhook: { url: endpoint.url },
        filters: [{ sql: `type = 'x' AND subject LIKE 'customers/${customer}/%'` }],
      }),
    ),
  );
  const eventFor = (id, customer) => event(id, { type: 'x', subject: `customers/${customer}/a` });
  const writes = [];
  for (const round of range(4)) {
    stateWrites = 0;
    const unwanted = range(1000).map((n) => eventFor(`${round}-${n}`, 50 + n));
    await api.publish('customers', [...unwanted, eventFor(round, 7)]);
    await endpoint.received(round + 1);
    writes.push(stateWrites);
  }
  t.strictSame(endpoint.ids(), ['0', '1', '2', '3']);
  t.ok(sum(writes.slice(1), Number) < ids.length, `fewer than one for each webhook: ${writes}`);
  // The port is about to be anybody's, so nothing may be left that would send to it.
  await Promise.all(ids.map((id) => api.admin('DELETE', `/subscriptions/${id}`)));
});

t.test('a slow filter shows in the status and the log, and misses nothing', async (t) => {
  const sql = range(400)
    .map((n) => `subject LIKE '%a_ab${100 + n}%'`)
    .join(' OR ');
  const s = await scene(api, { filters: [{ sql }] });
  const plainId = await api.subscribe('plain', s.name);
  // The index keeps the events from this one, so its slow part never runs.
  const filters = [{ sql }, { suffix: { subject: 'b499' } }];
  const indexedId = await api.subscribe('indexed', s.name, { filters });
  const subjectOf = (n) => 'a'.repeat(2048) + (n === 299 ? 'b499' : '');
  await s.publish(numbered(300, (n) => ({ subject: subjectOf(n) })));
  const [filtered, plain] = await Promise.all([s.receive(1), api.receive('plain', 300)]);
  t.strictSame([idsOf(filtered), plain.length], [['299'], 300]);
  t.strictSame((await s.admin('GET')).limitsReached, ['slowFilter']);
  t.strictSame(idsOf(await api.receive('indexed', 1)), ['299']);
  for (const id of [plainId, indexedId])
    t.strictSame((await api.admin('GET', `/subscriptions/${id}`)).limitsReached, []);
  await eventually(() => logs.some(({ limit }) => limit === 'slowFilter'));
});
