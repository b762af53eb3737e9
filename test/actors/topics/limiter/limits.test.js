import { crc32 } from 'node:zlib';
import t from 'tap';
import { deferred } from '../../../../dist/src/lib/async.js';
import { range } from '../../../../dist/src/lib/collections.js';
import { startEndpoint } from '../../../delivery/webhook/endpoint.js';
import { event } from '../../../support/api.js';
import { startMesh } from '../../../support/mesh.js';
import { spawnMesh } from '../../../support/process.js';
import { eventually } from '../../../support/wait.js';
import { AS_ADMIN, connect, idsOf, numbered, scene, sceneOn } from '../support.js';

const ONE_AN_HOUR = 1 / 3600;
const FOUR = { partitions: 4 };
const { api } = await startMesh(t, { security: { gate: { egressAllow: ['127.0.0.1'] } } });

t.test('a rate limit holds for all consumers and partitions together', async (t) => {
  const s = await scene(api, { rateLimit: { perSecond: ONE_AN_HOUR, burst: 5 } }, FOUR);
  await s.join('second');
  await s.publish(numbered(40));
  const first = await api.poll(s.name, { max: 3 });
  t.equal(first.length, 3, 'a poll that does not wait gets its permits');
  await api.ack(first);
  t.equal((await api.poll('second')).length, 2);
  t.strictSame(await s.peek(), []);
  await s.reported({ backlog: 37, inFlight: 2, waitingForLimit: 35 });
  const { events } = await api.admin('GET', `/trace?id=39&topic=${s.name}`);
  t.has(events[0].subscriptions, [{ state: 'waiting', detail: 'for the rateLimit' }]);
  const { text } = await api.request('GET', '/metrics', undefined, AS_ADMIN);
  t.match(text, new RegExp(`^actormesh_subscription_waiting_for_limit{.*${s.id}.*} 35$`, 'm'));

  await s.admin('PUT', '', { rateLimit: null });
  const rest = await s.receive(35);
  t.strictSame(new Set(rest.map(({ attempt }) => attempt)), new Set([1]));
});

t.test('one partition can use all of a limit', async (t) => {
  const limits = { rateLimit: { perSecond: ONE_AN_HOUR, burst: 8 }, concurrencyLimit: { max: 8 } };
  const s = await scene(api, limits, FOUR);
  const keys = range(200).filter((key) => crc32(String(key)) % 4 === 0);
  await s.publish(keys.map((key) => event(key, { partitionkey: String(key) })));
  t.equal((await api.poll(s.name)).length, 8);
});

t.test('partitions take turns at a slot', async (t) => {
  const s = await scene(api, { concurrencyLimit: { max: 1 } }, FOUR);
  await s.publish(numbered(80));
  const consumer = await connect(t, api, 'SSE', s.name, (entry) => api.ack(entry));
  const entries = await consumer.received(80);
  t.equal(new Set(entries.slice(0, 20).map(({ partition }) => partition)).size, 4);
});

t.test('partitions that a limit has refused leave the window to the others', async (t) => {
  const limit = { concurrencyLimit: { max: 8, by: 'tenant' }, ackTimeoutMs: 3_600_000 };
  const s = await scene(api, { ...limit, maxInFlight: 16 }, FOUR);
  await s.publish(numbered(200, () => ({ tenant: 'slow' })));
  const consumer = await connect(t, api, 'SSE', s.name, (entry) => {
    if (entry.event.tenant !== 'slow') void api.ack(entry);
  });
  await consumer.received(8);
  for (const id of range(12)) {
    await s.publish(event(`other ${id}`, { tenant: `t${id}` }));
    await consumer.received(9 + id);
  }
  t.has(await s.reported({ inFlight: 8 }), { waitingForLimit: 192 });
});

t.test('a limit that is set or changed counts the deliveries that are open', async (t) => {
  const s = await scene(api, { maxInFlight: 8, ackTimeoutMs: 3_600_000 }, FOUR);
  await s.publish(numbered(100));
  const consumer = await connect(t, api, 'SSE', s.name);
  await consumer.received(8);
  await s.admin('PUT', '', { concurrencyLimit: { max: 9 } });
  await s.admin('PUT', '', { maxInFlight: 100 });
  await s.reported({ inFlight: 9, waitingForLimit: 91 });
  await s.admin('PUT', '', { concurrencyLimit: { max: 4 }, rateLimit: { perSecond: 1000 } });
  await s.reported({ inFlight: 9, waitingForLimit: 91 });
  t.equal(consumer.entries.length, 9);
});

t.test('a webhook keeps to both limits', async (t) => {
  const released = deferred();
  const endpoint = await startEndpoint(t, () => released.promise.then(() => 204));
  const limits = { rateLimit: { perSecond: 100 }, concurrencyLimit: { max: 3 } };
  const s = await scene(api, { webhook: { url: endpoint.url }, ...limits }, FOUR);
  await s.publish(numbered(43));
  await s.reported({ inFlight: 3, waitingForLimit: 40 });
  const startMs = performance.now();
  released.resolve();
  await endpoint.received(43);
  t.ok(
    performance.now() - startMs >= 360,
    'forty more take their 10 ms each, less the catching up',
  );
  t.equal(endpoint.openMax, 3);
});

t.test('a slot comes free when its lease ends, however that happens', async (t) => {
  const s = await scene(api, { concurrencyLimit: { max: 1 }, backoffMs: 3_600_000 }, FOUR);
  await s.publish(numbered(8));
  const ends = [
    (entry) => api.nack(entry),
    (entry) => api.nack(entry, { release: true, delayMs: 3_600_000 }),
    ({ deliveryId }) => api.ok('POST', '/events/extend', { deliveryId, ackTimeoutMs: 1 }),
    () => s.admin('POST', '/seek', { to: 'earliest' }),
  ];
  for (const end of ends) {
    const entries = await s.take();
    t.equal(entries.length, 1);
    await end(entries[0]);
  }
  t.equal((await s.take()).length, 1);
});

t.test('a deleted topic gives up its slots', async (t) => {
  await api.subscribe('wide', 'wide/+', { concurrencyLimit: { max: 1 } });
  await api.publish('wide/a', event('a'));
  await api.receive('wide', 1, { ack: false });
  await api.publish('wide/b', event('b'));
  t.strictSame(await api.poll('wide', { timeoutMs: 50 }), []);
  await api.admin('DELETE', '/topics/wide%2Fa');
  t.strictSame(idsOf(await api.receive('wide', 1)), ['b']);
});

t.test('a large event needs one permit', async (t) => {
  const s = await scene(api, { rateLimit: { perSecond: ONE_AN_HOUR } });
  const consumer = await connect(t, api, 'SSE', s.name);
  await eventually(async () => (await s.admin('GET')).members.length > 0);
  await s.publish(event('large', { data: 'x'.repeat(900_000) }));
  t.strictSame(idsOf(await consumer.received(1)), ['large']);
});

t.test('bad limits are refused by name', async (t) => {
  for (const [options, message] of [
    [{ fairBy: 'tenantId' }, /'fairBy'.*tenantId/],
    [{ rateLimit: { perSecond: 1, by: 'data.user' } }, /'rateLimit\.by'.*data\.user/],
    [{ concurrencyLimit: { max: 1, by: 'data' } }, /'concurrencyLimit\.by'/],
    [{ rateLimit: { perSecond: 0 } }, /'rateLimit\.perSecond'/],
    [{ concurrencyLimit: { max: 0.5 } }, /'concurrencyLimit\.max'/],
  ])
    await t.rejects(api.subscribe('bad', 'bad', options), { status: 400, message });
});

t.test('a kill neither fills a bucket nor frees a slot', async (t) => {
  const first = await spawnMesh(t);
  const scenes = [
    await scene(first.api, { rateLimit: { perSecond: ONE_AN_HOUR, burst: 2 } }, FOUR),
    await scene(first.api, { concurrencyLimit: { max: 2 }, ackTimeoutMs: 3_600_000 }, FOUR),
  ];
  let open;
  for (const s of scenes) {
    await s.publish(numbered(20));
    open = await s.receive(2, { ack: false });
  }
  await first.kill();
  const { api } = await spawnMesh(t, { data: first.data });
  const [rated, slotted] = scenes.map((s) => sceneOn(api, s));
  t.strictSame([await rated.peek(), await slotted.peek()], [[], []]);
  await api.ack(open[0]);
  t.equal((await slotted.take()).length, 1);
});
