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

t.test('400 LIKEs over long subjects pass the events that match only the last', async (t) => {
  const tests = range(400).map((n) =>
    `subject LIKE '%aaa_aab${100 + n}%'`.replace(/_/, n % 2 ? 'a' : '_'),
  );
  const filters = [{ sql: tests.join(' OR ') }];
  const s = await scene(api, { filters });
  const isWanted = (n) => n % 25 === 24;
  await s.publish(
    numbered(100, (n) => ({ subject: 'a'.repeat(4096) + (isWanted(n) ? 'b499' : '') })),
  );
  const wanted = range(100).filter(isWanted).map(String);
  t.strictSame(idsOf(await s.receive(4)), wanted);

  const query = { topic: s.name, from: 'earliest', filters: JSON.stringify(filters) };
  const tail = await api.sse(`/events/tail?${new URLSearchParams(query)}`);
  t.teardown(tail.close);
  await eventually(() => tail.messages.length >= 4);
  t.strictSame(
    tail.messages.map(({ data }) => JSON.parse(data).id),
    wanted,
    'and so for a tail',
  );
});

t.test('a filter that could take too long is refused when it is given', async (t) => {
  const filters = [{ sql: `CONCAT(${'subject,'.repeat(1000)}'') = 'x'` }];
  const query = new URLSearchParams({ topic: 'costly', filters: JSON.stringify(filters) });
  const refusal = { status: 400, code: 'INVALID_FILTER', message: /could take too long/ };
  await t.rejects(api.subscribe('costly', 'costly', { filters }), refusal);
  await t.rejects(api.ok('GET', `/events/tail?${query}`), refusal);
});

t.test('each of many webhooks gets its own events, also after its filter changes', async (t) => {
  const endpoint = await startEndpoint(t);
  const subscribe = (hook, customer, options) =>
    api.subscribe(`hook${hook}`, 'customers', {
      webhook: { url: endpoint.url, headers: { 'x-hook': String(hook) } },
      filters: [{ sql: `type = 'x' AND subject LIKE 'customers/${customer}/%'` }],
      ...options,
    });
  const eventFor = (id, customer, type = 'x') =>
    event(id, { type, subject: `customers/${customer}/a` });
  const posts = async (count) =>
    (await endpoint.received(count)).map(({ id, headers }) => `${id}:${headers['x-hook']}`).sort();
  const ids = await Promise.all(range(30).map((hook) => subscribe(hook, hook)));
  const drained = (id) =>
    eventually(async () => (await api.admin('GET', `/subscriptions/${id}`)).backlog === 0);

  const unwanted = range(1000).map((n) => eventFor(n, n, n < 30 ? 'y' : 'x'));
  await api.publish('customers', [...unwanted, eventFor('a', 1), eventFor('b', 17)]);
  t.strictSame(await posts(2), ['a:1', 'b:17']);

  await Promise.all(ids.map(drained));
  await subscribe(1, 17, { update: true });
  await api.publish('customers', [eventFor('c', 1), eventFor('d', 17)]);
  await Promise.all(ids.map(drained));
  t.strictSame(await posts(4), ['a:1', 'b:17', 'd:1', 'd:17']);
  // The port is about to be anybody's, so nothing may be left that would send to it.
  await Promise.all(ids.map((id) => api.admin('DELETE', `/subscriptions/${id}`)));
});

t.test('webhooks that do not want an event write nothing for it', async (t) => {
  const endpoint = await startEndpoint(t);
  await api.admin('PUT', '/topics/unwanted', { partitions: 1 });
  const ids = await Promise.all(
    range(50).map((customer) =>
      api.subscribe(`idle${customer}`, 'unwanted', {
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
    await api.publish('unwanted', [...unwanted, eventFor(round, 7)]);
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
