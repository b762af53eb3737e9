import t from 'tap';
import { clientOf, numbered, relayTo } from '../../../client/support.js';
import { scrape } from '../../../observability/support.js';
import { startGated } from '../../../security/gate/support.js';
import { event } from '../../../support/api.js';
import { clockAhead } from '../../../support/clock.js';
import { startMesh } from '../../../support/mesh.js';
import { spawnMesh } from '../../../support/process.js';
import { eventually } from '../../../support/wait.js';
import { connect, HOUR_MS, idsOf, scene, sceneOn } from '../support.js';

t.jobs = 5;
const SOON = { expireAfterIdleMs: 1000 };
/** Long enough for a starved machine to get a consumer's word through. */
const LATER = { expireAfterIdleMs: 3000 };
const { api, server, logs } = await startMesh(t);

const exists = async ({ id }, through = api) =>
  (await through.admin('GET', '/subscriptions')).some((own) => own.subscriptionId === id);
const expiryOf = (s, through) => eventually(async () => !(await exists(s, through)), 'its expiry');

t.test('only a subscription that asks for it and has no consumer expires', async (t) => {
  const lasting = await scene(api);
  t.has(await lasting.admin('GET'), { expireAfterIdleMs: null });
  const streamed = await scene(api, LATER);
  const stream = await connect(t, api, 'SSE', streamed.name);
  const polled = await scene(api, LATER);
  const lifted = await scene(api, LATER);
  await lifted.admin('PUT', '', { expireAfterIdleMs: null });
  const abandoned = await scene(api);
  await abandoned.publish(event(1));
  await abandoned.admin('PUT', '', { expireAfterIdleMs: 4000 });

  while (await exists(abandoned)) await polled.peek();
  const others = [lasting, streamed, polled, lifted];
  t.strictSame(await Promise.all(others.map((s) => exists(s))), [true, true, true, true]);
  t.has(await eventually(() => logs.find((log) => log.subscriptionId === abandoned.id)), {
    level: 40,
    topic: abandoned.name,
    msg: 'deleted a subscription that had no consumer for its expireAfterIdleMs',
  });

  stream.drop();
  await Promise.all([expiryOf(streamed), expiryOf(polled)]);
  t.ok((await scrape(api)).get('actormesh_expired_subscriptions_total{tenant="default"}') >= 1);
  await t.rejects(scene(api, { expireAfterIdleMs: 999 }), { status: 400 });
});

t.test("the mesh's downtime is not idleness, and a restart does not stop the count", async (t) => {
  const first = await startMesh(t);
  const kept = await scene(first.api, { expireAfterIdleMs: HOUR_MS });
  await kept.publish(event('waiting'));
  const brief = await scene(first.api, LATER);
  await first.server.close();
  const { api } = await spawnMesh(t, { data: first.data, nodeArgs: clockAhead(48 * HOUR_MS) });
  await expiryOf(brief, api);
  t.strictSame(idsOf(await sceneOn(api, kept).take()), ['waiting']);
});

t.test('the client id is free again afterwards', async (t) => {
  const { api, shop, billing } = await startGated(t);
  await shop.subscribe('desk', 'orders', SOON);
  await eventually(async () => (await api.admin('GET', '/subscriptions?tenant=acme')).length === 0);
  const subscribe = () =>
    billing.request('POST', '/events/subscribe', { clientId: 'desk', topic: 'orders' });
  t.has(await eventually(async () => (await subscribe()).body.subscriptionId && subscribe()), {
    status: 200,
    body: { created: false },
  });
});

t.test('the client gives an hour to a subscription whose name it makes up', async (t) => {
  const { mesh } = clientOf(t, server.url);
  const expiryFor = async (options) => {
    const { subscriptionId } = await mesh.consume({ topic: 'named', ...options }, () => {});
    return (await api.admin('GET', `/subscriptions/${subscriptionId}`)).expireAfterIdleMs;
  };
  t.equal(await expiryFor({}), HOUR_MS);
  t.equal(await expiryFor({ group: 'g', mode: 'BROADCAST' }), HOUR_MS);
  t.equal(await expiryFor({ expireAfterIdleMs: null }), null);
  t.equal(await expiryFor({ group: 'g' }), null);
  t.equal(await expiryFor({ mode: 'LOAD_BALANCE' }), null);
  t.equal(await expiryFor({ clientId: 'mine', mode: 'BROADCAST' }), null);
});

t.test('the client subscribes again after its subscription has expired, and says so', async (t) => {
  const relay = await relayTo(t, server.url);
  const { mesh, errors } = clientOf(t, relay.url);
  const seen = [];
  const consumer = await mesh.consume({ topic: 'lapses', ...LATER }, ({ data }) => seen.push(data));
  await api.publish('lapses', event(1, numbered(1)));
  await eventually(() => seen.length === 1);

  relay.refuse(true);
  await expiryOf({ id: consumer.subscriptionId });
  relay.refuse(false);
  t.match(await eventually(() => errors.find(({ code }) => code === 'SUBSCRIPTION_NOT_FOUND')), {
    message: /had expired, and was made again/,
  });
  await api.publish('lapses', event(2, numbered(2)));
  t.equal(await eventually(() => seen.at(-1) === 2 && seen.at(0)), 1);
  await mesh.close();
  t.notOk(await exists({ id: consumer.subscriptionId }));
});
