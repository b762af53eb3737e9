import t from 'tap';
import { event } from '../../../support/api.js';
import { startMesh } from '../../../support/mesh.js';
import { eventually } from '../../../support/wait.js';
import {
  AS_ADMIN,
  attemptsOf,
  connect,
  HOUR_MS,
  idsOf,
  NO_BACKOFF,
  numbered,
  plain,
  scene,
  timeBetween,
  TRANSPORTS,
} from '../support.js';

const { api } = await startMesh(t);
const sortedIds = (entries) => idsOf(entries).sort();
const statusOfAck = async ({ deliveryId }) =>
  (await api.request('POST', '/events/ack', { deliveryId })).status;

t.test('the members of a group share the events, and every group gets them all', async (t) => {
  const s = await scene(api, { maxInFlight: 10 }, { partitions: 4 });
  await api.subscribe('other group', s.name);
  const members = [];
  for (const transport of TRANSPORTS) {
    t.equal(await s.join(transport), s.id);
    members.push(await connect(t, api, transport, transport));
  }
  await s.publish(numbered(30));
  const shares = [await s.receive(10, { ack: false })];
  for (const member of members) shares.push(await member.received(10));
  t.strictSame(sortedIds(shares.flat()), sortedIds(await api.receive('other group', 30)));
});

for (const mode of ['BROADCAST', 'MULTICAST']) {
  t.test(`under ${mode} each client gets all that follows, whatever its group`, async (t) => {
    const clients = [`${mode} 1`, `${mode} 2`];
    await api.publish(mode, event('before'));
    for (const client of clients) await api.subscribe(client, mode, { mode, group: 'same' });
    await api.publish(mode, plain('a', 'b'));
    for (const client of clients) t.strictSame(sortedIds(await api.receive(client, 2)), ['a', 'b']);
  });
}

t.test('the group is the client unless a mode is named, and starts at the beginning', async (t) => {
  await api.publish('defaults', event('before'));
  const describe = async (client, options) =>
    api.admin('GET', `/subscriptions/${await api.subscribe(client, 'defaults', options)}`);
  t.has(await describe('d1'), {
    mode: 'LOAD_BALANCE',
    group: 'd1',
    backlog: 1,
    ordering: 'key',
    ackTimeoutMs: 30_000,
    maxAttempts: 6,
    backoffMs: 1000,
    maxBackoffMs: 16_000,
    onExhausted: 'deadLetter',
  });
  await describe('d2', { mode: 'LOAD_BALANCE' });
  t.has(await describe('d3', { mode: 'LOAD_BALANCE' }), {
    group: 'default',
    members: ['d2', 'd3'],
    backlog: 1,
  });
  t.has(await describe('d4', { from: 'latest' }), { backlog: 0 });
  t.has(await describe('d4', { from: 'earliest' }), { backlog: 0 }, 'from counts only at creation');
  t.has(await describe('d5', { mode: 'BROADCAST', from: 'earliest' }), { backlog: 1 });
});

t.test('from a time starts with what was stored then or later', async (t) => {
  await api.publish('timed', plain('a', 'b', 'c'));
  const from = await timeBetween();
  await api.publish('timed', plain('d', 'e'));
  const id = await api.subscribe('timed', 'timed', { from });
  t.strictSame(sortedIds(await api.receive('timed', 2)), ['d', 'e']);
  t.has(await api.admin('GET', `/subscriptions/${id}`), { backlog: 0 });
});

t.test('+ takes one level, topics created later, and never dead letters', async (t) => {
  await api.publish('shop/old', event('too early'));
  const id = await api.subscribe('wild', 'shop/+', { from: 'latest' });
  const consumer = await connect(t, api, 'SSE', 'wild');
  for (const topic of ['shop', 'shop/a/b', 'shop/old', 'shop/new'])
    await api.publish(topic, event(topic));
  const entries = await consumer.received(2);
  await api.nack(entries, { deadLetter: true });
  await api.subscribe('undertaker', 'shop/new_DLQ');
  t.strictSame(idsOf(await api.receive('undertaker', 1)), ['shop/new']);
  t.has(await api.admin('GET', `/subscriptions/${id}`), { backlog: 0 });
  t.strictSame(entries.map(({ topic }) => topic).sort(), ['shop/new', 'shop/old']);
});

t.test('all filters must match, even far into the log', async (t) => {
  const s = await scene(api, { filters: [{ prefix: { type: 'order.' } }, { sql: 'amount > 10' }] });
  await s.publish(numbered(10_000));
  await s.publish([
    event('small', { type: 'order.placed', amount: 5 }),
    event('other', { type: 'refund', amount: 50 }),
    event('large', { type: 'order.placed', amount: 50 }),
  ]);
  t.strictSame(idsOf(await s.take()), ['large']);
});

t.test('new filters hold for events that the cursor had already read ahead', async (t) => {
  const s = await scene(api);
  await s.publish(numbered(5, (index) => ({ type: index % 2 ? 'odd' : 'even' })));
  await api.ack(await s.take(1));
  await s.admin('PUT', '', { filters: [{ exact: { type: 'even' } }] });
  t.strictSame(idsOf(await s.take()), ['2', '4']);
});

t.test('subscribing again keeps options, refuses other values and can update them', async (t) => {
  const s = await scene(api, { maxAttempts: 3, filters: [{ exact: { type: 'a' } }] });
  const again = (options) =>
    api.request('POST', '/events/subscribe', { clientId: s.name, topic: s.name, ...options });
  t.has(await again({}), { status: 200, body: { subscriptionId: s.id } });
  t.has(await again({ maxAttempts: 3, filters: [{ exact: { type: 'a' } }] }), { status: 200 });
  for (const [field, value] of Object.entries({ maxAttempts: 4, ordering: 'none', filters: [] })) {
    t.match(await again({ [field]: value }), {
      status: 409,
      body: { code: 'SUBSCRIPTION_CONFLICT', error: new RegExp(`^${field} `) },
    });
  }
  t.has(await again({ ordering: 'none', update: true }), { status: 200 });
  t.has(await s.admin('GET'), { ordering: 'none', maxAttempts: 3 });
});

t.test('a group outlives its members, and a broadcast ends with its client', async (t) => {
  const s = await scene(api);
  const own = await api.subscribe('loner', s.name, { mode: 'BROADCAST' });
  const leave = (clientId) => api.ok('POST', '/events/unsubscribe', { clientId, topic: s.name });
  t.strictSame(
    [await leave(s.name), await leave(s.name), await leave('loner')].map(({ removed }) => removed),
    [true, false, true],
  );
  await s.publish(event('kept'));
  t.strictSame(await s.peek(), []);
  t.has(await api.request('GET', `/admin/subscriptions/${own}`, undefined, AS_ADMIN), {
    status: 404,
  });
  await s.join('successor');
  t.strictSame(attemptsOf(await s.take(1, 'successor')), ['kept#1']);
});

t.test('a member that has left hands its open deliveries on when it disconnects', async (t) => {
  const s = await scene(api, { ackTimeoutMs: HOUR_MS, ...NO_BACKOFF });
  await s.join('leaver');
  const leaver = await connect(t, api, 'SSE', 'leaver');
  await s.publish(plain('acked', 'open'));
  const [acked] = await leaver.received(2);
  await api.ok('POST', '/events/unsubscribe', { clientId: 'leaver' });
  await api.ack(acked);
  leaver.drop();
  t.strictSame(attemptsOf(await s.take()), ['open#2']);
});

t.test('a seek goes back or ahead, voids earlier deliveries and keeps the counts', async (t) => {
  const s = await scene(api);
  await s.publish(plain('a', 'b'));
  const to = await timeBetween();
  await s.publish(plain('c'));
  const [a, b, c] = await s.take();
  await api.ack(a);
  await api.nack(b, { deadLetter: true });

  t.has(await s.admin('POST', '/seek', { to: 'earliest' }), {
    backlog: 3,
    inFlight: 0,
    deadLettered: 1,
  });
  t.equal(await statusOfAck(c), 409);
  const again = await s.take();
  t.strictSame(attemptsOf(again), ['a#1', 'b#1', 'c#1']);
  t.strictSame(await api.ack([again[0], c]), { status: 'acked', stale: [c.deliveryId] });

  await s.admin('POST', '/seek', { to });
  t.strictSame(idsOf(await s.take()), ['c']);
  await s.admin('POST', '/seek', { to: 'latest' });
  await s.publish(plain('d'));
  t.strictSame(idsOf(await s.take()), ['d']);
});

t.test('a pause stops new deliveries but takes acks, until it is resumed', async (t) => {
  const s = await scene(api);
  const consumer = await connect(t, api, 'WebSocket', s.name);
  await s.publish(event('a'));
  await consumer.received(1);
  t.has(await s.admin('POST', '/pause'), { paused: true });
  await s.publish(event('b'));
  await api.ack(consumer.entries);
  t.strictSame(await s.peek(), []);
  t.has(await s.admin('GET'), { backlog: 1, inFlight: 0 });
  t.has(await s.admin('POST', '/resume'), { paused: false });
  t.strictSame(attemptsOf(await consumer.received(2)), ['a#1', 'b#1']);
});

t.test('a subscription follows its topic through deletion, from the new beginning', async (t) => {
  const s = await scene(api, { from: 'latest' });
  const consumer = await connect(t, api, 'SSE', s.name);
  await s.publish(plain('a', 'b'));
  const [a] = await consumer.received(2);
  await api.admin('DELETE', `/topics/${s.name}`);
  t.has(await s.publish(event('a')), { offset: 0, duplicate: false });
  t.strictSame(attemptsOf(await consumer.received(3)), ['a#1', 'b#1', 'a#1']);
  t.equal(await statusOfAck(a), 409);
  t.has(await s.admin('GET'), { backlog: 1, inFlight: 1 });
});

t.test('a subscription that is deleted and made again has nothing of the old one', async (t) => {
  const s = await scene(api, { maxAttempts: 2 });
  await s.join('old member');
  await s.publish(plain('a', 'b'));
  const [a, b] = await s.take();
  await api.ack(a);
  await s.admin('DELETE');
  t.equal(await statusOfAck(b), 409);
  const waiting = s.take();
  await api.subscribe(s.name, s.name);
  t.strictSame(attemptsOf(await waiting), ['a#1', 'b#1']);
  t.equal(await statusOfAck(b), 409);
  const report = await s.admin('GET');
  t.strictSame([report.maxAttempts, report.members, report.inFlight], [6, [s.name], 2]);
});

t.test('an event past its emttl is skipped and counted, also between attempts', async (t) => {
  const s = await scene(api);
  const mortal = (id, time, emttl) => event(id, { time: new Date(time).toISOString(), emttl });
  await s.publish([mortal('stale', Date.now() - 5000, 1000), mortal('fresh', Date.now(), 600_000)]);
  t.strictSame(idsOf(await s.take()), ['fresh']);
  t.has(await s.admin('GET'), { expired: 1, backlog: 1 });

  const bornMs = Date.now();
  await s.publish(mortal('brief', bornMs, 300));
  await api.nack(await s.peek(), { delayMs: 300 });
  await eventually(() => Date.now() > bornMs + 300);
  await s.publish(event('marker'));
  t.strictSame(idsOf(await s.take()), ['marker']);
  t.has(await s.admin('GET'), { expired: 2, backlog: 2 });
});

t.test('a consumer of many partitions hears from those that have been quiet', async (t) => {
  for (const transport of TRANSPORTS) {
    const s = await scene(api, { maxInFlight: 5 }, { partitions: 40 });
    const consumer = await connect(t, api, transport, s.name, (entry) => api.ack(entry));
    for (const round of [1, 2, 3]) {
      await s.publish(numbered(30, (index) => ({ id: `${round}-${index}` })));
      await s.reported({ backlog: 0 });
    }
    t.equal(new Set(idsOf(consumer.entries)).size, 90, transport);
  }
});
