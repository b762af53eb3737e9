import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { HOUR_MS, scheduledOf, timeIn, untilFired } from '../../actors/topics/schedule/support.js';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { AS_ADMIN, isRefused, meshSocket, storedIds } from '../support.js';

const { api } = await startMesh(t, { runtime: { passivateAfterMs: 20 } });

t.test('events enter when they are due, in that order, with their bytes', async (t) => {
  await api.admin('PUT', '/topics/order', { partitions: 1 });
  await api.subscribe('order', 'order');
  const text =
    '{"specversion":"1.0","id":"far","source":"s","type":"t","data":[9007199254740993,1.10]}';
  const far = await api.ok('POST', '/events/publish?topic=order&delayMs=400', text);
  t.match(far, { status: 'accepted', duplicate: false, offset: undefined });
  const deliverAt = new Date(Date.parse(far.deliverAt) - 1).toISOString();
  const batch = await api.publish(
    'order',
    ['c', 'a', 'b'].map((id) => event(id)),
    { deliverAt },
  );
  t.strictSame(batch, { status: 'accepted', count: 3, duplicates: 0, deliverAt });
  await api.publish('order', event('never'), { delayMs: HOUR_MS });
  await untilFired(api, 'order');

  t.strictSame(await storedIds(api, 'order'), ['c', 'a', 'b', 'far']);
  t.ok((await api.request('GET', '/events/poll?clientId=order')).text.includes(text));
  const [{ storedAt }] = (await api.admin('GET', '/trace?topic=order&id=far')).events;
  t.ok(storedAt >= far.deliverAt, 'not early');
});

t.test('a retry is stored once, and a firing is no retry', async (t) => {
  const first = await api.publish('retry', event(1), { delayMs: 1 });
  await untilFired(api, 'retry');
  t.strictSame(await api.publish('retry', event(1), { delayMs: 1 }), { ...first, duplicate: true });
  t.match(await api.publish('retry', event(1)), { duplicate: false });
  const past = { deliverAt: '2001-01-01T01:00:00+01:00' };
  t.match(await api.publish('retry', [event(1), event(1)], past), {
    duplicates: 1,
    deliverAt: '2001-01-01T00:00:00.000Z',
  });
  await untilFired(api, 'retry');
  t.strictSame(await storedIds(api, 'retry'), ['1', '1', '1']);
});

t.test("a socket's publishes overlap and keep their order", async (t) => {
  const socket = await api.socket('/events/stream', 'actormesh.v1');
  t.teardown(() => socket.terminate());
  const deliverAt = timeIn(200);
  const send = (head, id) =>
    socket.send(
      [{ type: 'publish', topic: 'socket', ...head }, event(id, { partitionkey: 'k' })]
        .map((line) => JSON.stringify(line))
        .join('\n'),
    );
  for (const id of range(50)) send({ id, deliverAt }, id);
  send({ id: 50, delayMs: -1 }, 50);
  send({ id: 51, deliverAt }, 51);
  await eventually(() => socket.messages.length === 52);
  const answers = socket.messages.map((text) => JSON.parse(text)).sort((a, b) => a.id - b.id);
  const deliverAtMs = [Date.parse(deliverAt)];
  t.strictSame(answers[49], { type: 'done', id: 49, deliverAtMs, duplicates: [] });
  t.match(answers.slice(50), [{ error: /delayMs -1/ }, { code: 'EARLIER_PUBLISH_FAILED' }]);
  await untilFired(api, 'socket');
  t.strictSame(await storedIds(api, 'socket'), range(50).map(String));
});

t.test('on the socket, each event of a publish may have its own delay', async (t) => {
  const { ask } = await meshSocket(t, api);
  const publish = (delays, ids) =>
    ask(
      { type: 'publish', topic: 'own', resume: true, delays },
      ids.map((id) => event(id)),
    );
  const [late, later] = [timeIn(HOUR_MS), timeIn(2 * HOUR_MS)];
  const delays = range(12).map((id) => [0, late, later][id % 3]);
  const { deliverAtMs } = await publish(delays, range(12));
  t.strictSame(deliverAtMs.slice(10), [late, later].map(Date.parse));
  t.has(await publish([later, later], [1, 2]), { duplicates: [1] }, 'a retry has the same delay');
  t.match(await publish([0, 'noon'], ['a', 'b']), { error: /"noon"/, index: 1 });
  t.match(await publish([0], ['a', 'b']), { error: /one entry for each event/ });
  await eventually(async () => (await scheduledOf(api, 'own')).events === 9);
  t.strictSame((await storedIds(api, 'own')).sort(), ['0', '3', '6', '9']);
});

t.test('the topic, the trace and the metrics show what waits, until it is deleted', async (t) => {
  const events = range(30).map((id) => event(id, { partitionkey: `k${id % 3}` }));
  const { deliverAt } = await api.publish('shown', events, { deliverAt: timeIn(HOUR_MS) });
  t.strictSame(await scheduledOf(api, 'shown'), { events: 30, schedules: 0, nextAt: deliverAt });
  t.strictSame(await api.admin('GET', '/trace?id=7&topic=shown'), {
    events: [],
    scheduled: [{ topic: 'shown', deliverAt, schedule: null, event: events[7] }],
    complete: true,
  });
  t.match(await api.admin('GET', '/trace?key=k1&max=4'), {
    scheduled: { length: 4 },
    complete: false,
  });
  const metrics = async () => (await api.request('GET', '/metrics', undefined, AS_ADMIN)).text;
  t.match(await metrics(), 'actormesh_scheduled_events{tenant="default",topic="shown"} 30\n');

  await api.admin('DELETE', '/topics/shown');
  t.notMatch(await metrics(), 'actormesh_scheduled_events{tenant="default",topic="shown"}');
  await api.publish('shown', events[0], { deliverAt });
  t.match(await scheduledOf(api, 'shown'), { events: 1 }, 'a new topic knows nothing of the old');
});

t.test('a bad delay is refused by name', async (t) => {
  for (const [query, cause] of Object.entries({
    'topic=t&deliverAt=tomorrow': /deliverAt "tomorrow" is not an RFC 3339 time/,
    'topic=t&deliverAt=2027-02-30T00:00:00Z': /deliverAt "2027-02-30T00:00:00Z"/,
    'topic=t&deliverAt=2999-01-01T00:00:00Z': /deliverAt 2999-01-01.* more than 366 days/,
    'topic=t&delayMs=': /delayMs ""/,
    'topic=t&delay=5000': /"delay" is neither/,
    'topic=t&deliver_at=2027-01-01T00:00:00Z': /"deliver_at" is neither/,
    'topic=t&delayMs=1.5': /delayMs "1.5"/,
    'topic=t&delayMs=31622400001': /delayMs 31622400001 .*366 days/,
    'topic=t&delayMs=1&deliverAt=2027-01-01T00:00:00Z': /not both/,
    'topic=t&delayMs=1&durability=local': /durability=local/,
    'topic=a2a/v1/gateway/status/g/task&delayMs=1': /cannot be scheduled/,
  })) {
    const response = await api.request('POST', `/events/publish?${query}`, event(1));
    isRefused(t, response, 400, 'INVALID_REQUEST', cause);
  }
  for (const route of ['request?topic=t', 'lite/publish?topic=t&lite=l']) {
    const response = await api.request('POST', `/events/${route}&delayMs=1`, event(1));
    isRefused(t, response, 400, 'INVALID_REQUEST', /delayMs is only for/);
  }
});
