import t from 'tap';
import { meshSocket } from '../../../ingress/support.js';
import { allow, startGated } from '../../../security/gate/support.js';
import { event } from '../../../support/api.js';
import { startMesh } from '../../../support/mesh.js';
import { spawnMesh } from '../../../support/process.js';
import { idsOf, NO_BACKOFF, numbered, plain, scene, sceneOn } from '../support.js';

const { api } = await startMesh(t);

const ackWith = (on, { deliveryId }, publish) =>
  on.request('POST', '/events/ack', { deliveryId, publish });
const to = ({ name }, ...ids) => ids.map((id) => ({ topic: name, event: event(id) }));

/** The ids that a scene gets up to a last follow-up, which comes by the same way as the others. */
async function idsThroughMarker(on, from, target) {
  await from.publish(plain('marker'));
  await ackWith(on, (await from.take())[0], to(target, 'marker'));
  const ids = [];
  while (ids.at(-1) !== 'marker') ids.push(...idsOf(await target.receive(1)));
  return ids.slice(0, -1);
}

t.test('of two runs of a handler, only the first to ack publishes', async (t) => {
  const [orders, mails, bills] = [await scene(api, NO_BACKOFF), await scene(api), await scene(api)];
  await orders.publish(plain(1));
  const [first] = await orders.take();
  await api.nack(first);
  const [second] = await orders.take();
  const late = await ackWith(api, first, [...to(mails, 'a', 'b'), ...to(bills, 'c')]);
  t.strictSame(late.body, { status: 'acked', published: true });
  for (const entry of [first, second])
    t.strictSame((await ackWith(api, entry, to(mails, 'other'))).body.published, false);
  t.strictSame(await idsThroughMarker(api, orders, mails), ['a', 'b']);
  t.strictSame(idsOf(await bills.receive(1)), ['c']);
});

t.test('follow-ups keep their numbers', async (t) => {
  const [from, target] = [await scene(api), await scene(api)];
  await from.publish(plain(1));
  const [{ deliveryId }] = await from.take();
  const text = JSON.stringify(event(1)).replace(/}$/, ',"data":[9007199254740993,1.10]}');
  const body = `{"publish":[\n{"event":${text},"topic":"${target.name}"}],"deliveryId":"${deliveryId}"}`;
  await api.ok('POST', '/events/ack', body);
  const polled = await api.request('GET', `/events/poll?clientId=${target.name}&timeoutMs=30000`);
  t.match(polled.text, `"event":${text}`);
});

t.test('a bad follow-up acks nothing, and a stale ack publishes nothing', async (t) => {
  const [from, target] = [await scene(api), await scene(api)];
  await from.publish(plain(1));
  const [entry] = await from.take();
  const { deliveryId } = entry;
  const good = to(target, 'good');
  for (const [body, expected] of [
    [{ publish: [...good, { topic: 't', event: {} }] }, { code: 'INVALID_EVENT', index: 1 }],
    [{ publish: [...good, { topic: 'a+', event: event(1) }] }, { code: 'INVALID_NAME' }],
    [{ publish: [{ topic: 't' }] }, { error: "missing field 'publish[0].event'" }],
    [
      { publish: good, deliveryId: undefined, deliveryIds: [deliveryId] },
      { error: /one deliveryId/ },
    ],
  ])
    t.match((await api.request('POST', '/events/ack', { deliveryId, ...body })).body, expected);
  await from.reported({ inFlight: 1 });
  await from.admin('POST', '/seek', { to: 'latest' });
  t.has(await ackWith(api, entry, good), { status: 409, body: { code: 'DELIVERY_STALE' } });
  t.strictSame(await idsThroughMarker(api, from, target), []);
});

t.test('they pass the gate as publishes', async (t) => {
  const acl = [
    allow('shop', '*'),
    allow('billing', 'orders', 'SUBSCRIBE'),
    allow('billing', 'bills', 'PUBLISH'),
  ];
  const { shop, billing } = await startGated(t, { acl });
  await billing.subscribe('billing', 'orders');
  await shop.subscribe('reader', 'bills');
  await shop.publish('orders', event(1));
  const [entry] = await billing.receive('billing', 1, { ack: false });
  const bill = to({ name: 'bills' }, 'bill');
  t.match(await ackWith(billing, entry, [...bill, ...to({ name: 'orders' }, 2)]), {
    status: 403,
    body: { error: /follow-up to "orders"/, index: 1 },
  });
  t.equal((await ackWith(billing, entry, bill)).body.published, true);
  t.strictSame(idsOf(await shop.receive('reader', 1)), ['bill']);
});

t.test('a full backlog can still be worked off, but not be made to grow without end', async (t) => {
  const { shop } = await startGated(t, { quotas: { acme: { BACKLOG: 10 } } });
  for (const topic of ['orders', 'bills']) await shop.subscribe(topic, topic);
  await shop.publish('orders', numbered(10));
  const [first, second, third] = await shop.receive('orders', 10, { ack: false });
  await t.rejects(shop.publish('bills', event(1)), { code: 'QUOTA_EXCEEDED' });
  const bills = (...ids) => to({ name: 'bills' }, ...ids);
  t.equal((await ackWith(shop, first, bills(...'abcdefghijk'))).status, 200);
  await shop.receive('bills', 11, { ack: false });
  t.equal((await ackWith(shop, second, bills(...'lmn'))).status, 429);
  t.equal((await ackWith(shop, third, bills('o'))).status, 200);
});

t.test("the socket's ack has an event on each line", async (t) => {
  const [from, target] = [await scene(api), await scene(api)];
  await from.publish(plain(1));
  const deliveryIds = (await from.take()).map(({ deliveryId }) => deliveryId);
  const { ask } = await meshSocket(t, api);
  const ack = { type: 'ack', deliveryIds, publish: [target.name, target.name] };
  t.match(await ask(ack, plain('a')), { error: 'publish names 2 topics, but 1 events follow' });
  t.has(await ask(ack, plain('a', 'b')), { type: 'done', stale: [], published: true });
  t.has(await ask(ack, plain('c', 'd')), { type: 'done', published: false });
  t.strictSame(await idsThroughMarker(api, from, target), ['a', 'b']);
});

t.test('across a kill, each event has its follow-up once', async (t) => {
  const first = await spawnMesh(t);
  const scenes = [await scene(first.api), await scene(first.api)];
  await scenes[0].publish(numbered(200));
  const entries = await scenes[0].receive(200, { ack: false });
  const ackAll = (on, run) =>
    entries.map((entry) => ackWith(on, entry, to(scenes[1], `${entry.event.id} of run ${run}`)));
  const acks = ackAll(first.api, 1);
  await Promise.race(acks);
  await Promise.all([first.kill(), Promise.allSettled(acks)]);

  const { api } = await spawnMesh(t, { data: first.data });
  await Promise.all(ackAll(api, 2));
  const ids = await idsThroughMarker(api, ...scenes.map((each) => sceneOn(api, each)));
  t.strictSame(
    ids.map((id) => parseInt(id)).sort((a, b) => a - b),
    [...entries.keys()],
  );
});
