import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { HOUR_MS, scene, timeBetween } from '../../actors/topics/support.js';
import { run } from '../../cli/support.js';
import { ADMIN_TOKEN, event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

const { server, api } = await startMesh(t);
const find = (query) => api.admin('GET', `/trace?${new URLSearchParams(query)}`);
const statesOf = ({ subscriptions }) =>
  Object.fromEntries(subscriptions.map(({ name, state }) => [name, state]));
const idsOf = ({ events }) => events.map((found) => found.event.id);

t.test("each subscription's state for an event is shown", async (t) => {
  const options = {
    blocks: { maxAttempts: 1, onExhausted: 'block' },
    filters: { filters: [{ exact: { type: 'other' } }] },
  };
  for (const name of ['waits', 'holds', 'acks', 'blocks', 'dies', 'filters'])
    await api.subscribe(name, 'orders', options[name]);
  await api.publish('orders', event('order-123', { partitionkey: 'ada' }));
  await api.subscribe('late', 'orders', { from: 'latest' });
  await api.receive('acks', 1);
  await api.receive('holds', 1, { ack: false });
  await api.nack(await api.receive('blocks', 1, { ack: false }), { reason: 'no stock' });
  await api.nack(await api.receive('dies', 1, { ack: false }), {
    reason: 'bad card',
    deadLetter: true,
  });
  await eventually(
    async () => (await api.admin('GET', '/dead-letters?topic=orders')).entries.length,
  );
  await api.publish('orders', event('order-124', { partitionkey: 'ada' }));

  const { events, complete } = await find({ key: 'ada' });
  t.strictSame([idsOf({ events }), complete], [['order-124', 'order-123'], true]);
  t.strictSame(statesOf(events[1]), {
    waits: 'waiting',
    holds: 'in flight',
    acks: 'acked',
    blocks: 'blocked',
    dies: 'dead',
    filters: 'filtered',
    late: 'skipped',
  });
  t.match(
    events[1].subscriptions.find(({ name }) => name === 'dies'),
    { detail: 'bad card', attempts: 1, deadLetterId: '0-0' },
  );
  t.match(
    events[0].subscriptions.find(({ name }) => name === 'blocks'),
    { state: 'blocked', detail: 'behind offset 0 of its key' },
  );
});

t.test('the command shows the same, and fails if there is nothing', async (t) => {
  const trace = (...args) =>
    run(['trace', ...args, '--url', server.url, '--admin-token', ADMIN_TOKEN]);
  const { stdout } = await trace('order-123');
  t.match(
    stdout,
    /^order-123 \(test.event, key "ada"\) stored \S+ in orders, partition \d, offset 0\n/,
  );
  t.match(stdout, /\n {2}dies +dead +1 +bad card\n/);
  t.strictSame(idsOf(JSON.parse((await trace('ada', '--json', '--limit', '1')).stdout)), [
    'order-124',
  ]);
  t.match(await trace('order-123', '--tenant', 'other'), { code: 1, stderr: /no such event/ });
});

t.test('a replay is an event of its own, for the one subscription', async (t) => {
  await api.admin('POST', '/dead-letters/replay?topic=orders', {});
  const { events } = await eventually(async () => {
    const found = await find({ id: 'order-123' });
    return found.events.length === 2 && found;
  });
  t.strictSame([events[0].replay, statesOf(events[0])], [true, { dies: 'waiting' }]);
  t.match(
    events[1].subscriptions.find(({ name }) => name === 'dies'),
    { detail: /since replayed/, deadLetterId: null },
  );
});

t.test('a search goes through long logs and all topics, the newest first', async (t) => {
  const filler = (from) =>
    range(2600).map((index) => event(from + index, { partitionkey: 'busy' }));
  await api.publish('long', [event('needle', { partitionkey: 'busy', data: 1 }), ...filler(0)]);
  const between = await timeBetween();
  await api.publish('long', filler(2600));
  await api.publish('short', event('needle'));

  const topicsOf = async (query) =>
    (await find({ id: 'needle', ...query })).events.map(({ topic }) => topic);
  t.strictSame(await topicsOf({}), ['short', 'long']);
  t.strictSame(await topicsOf({ topic: 'long' }), ['long']);
  t.strictSame(await topicsOf({ from: between }), ['short']);
  t.strictSame(await topicsOf({ to: between }), ['long']);
  t.strictSame(await topicsOf({ key: 'other' }), []);
  const latest = await find({ q: 'busy', max: 3 });
  t.strictSame([idsOf(latest), latest.complete], [['5199', '5198', '5197'], false]);
  await t.rejects(find({}), { status: 400 });
  await t.rejects(find({ id: 'x', topic: 'absent' }), { status: 404 });
});

t.test('an event that was not acked is never said to be', async (t) => {
  const stateOf = async (s, id) => (await find({ id, topic: s.name })).events[0].subscriptions[0];
  const deadLetter = async (s, id) => {
    await s.publish(event(id));
    await api.nack(await s.take(1), { deadLetter: true, reason: 'no good' });
    await s.dead(1);
  };

  await t.test('after a seek', async (t) => {
    const s = await scene(api);
    await deadLetter(s, 'dead');
    await s.publish(event('unread'));
    await s.admin('POST', '/seek', { to: 'latest' });
    t.has(await stateOf(s, 'dead'), { state: 'dead', detail: 'no good', deadLetterId: '0-0' });
    t.has(await stateOf(s, 'unread'), { state: 'unknown' });

    await s.admin('POST', '/seek', { to: 'earliest' });
    t.has(await stateOf(s, 'dead'), { state: 'waiting', deadLetterId: '0-0' });
    await s.receive(2);
    t.has(await stateOf(s, 'dead'), { state: 'acked', deadLetterId: '0-0' });
  });

  await t.test('when its topic, or its dead letter, has been deleted', async (t) => {
    const [original, letter] = [await scene(api), await scene(api)];
    for (const s of [original, letter]) await deadLetter(s, 'dead');
    await api.admin('DELETE', `/topics/${original.name}`);
    await api.admin('DELETE', `/topics/${letter.name}_DLQ`);
    t.has(await stateOf(original, 'dead'), { state: 'dead', deadLetterId: '0-0' });
    t.has(await stateOf(letter, 'dead'), { state: 'dead', deadLetterId: null });
  });

  await t.test('when it expired', async (t) => {
    const s = await scene(api);
    await s.publish([event('stale', { time: '2020-01-01T00:00:00Z', emttl: 1 }), event('fresh')]);
    await s.receive(1);
    t.has(await stateOf(s, 'stale'), { state: 'expired' });
    t.has(await stateOf(s, 'fresh'), { state: 'acked' });
  });

  await t.test('when a limit took it, though it is still in the log', async (t) => {
    const s = await scene(api, { ackTimeoutMs: HOUR_MS });
    await s.publish([event('held'), event('unread')]);
    await s.take(1);
    await api.admin('PUT', `/topics/${s.name}`, { retentionMs: 1 });
    await s.reported({ lostToRetention: 1 });
    t.has(await stateOf(s, 'unread'), { state: 'lost' });
  });

  await t.test('when the filters have changed', async (t) => {
    const s = await scene(api, { filters: [{ exact: { id: 'wanted' } }] });
    await s.publish([event('unwanted'), event('wanted')]);
    await s.receive(1);
    t.has(await stateOf(s, 'unwanted'), { state: 'filtered' });
    await s.admin('PUT', '', { filters: [] });
    t.has(await stateOf(s, 'unwanted'), { state: 'unknown' });
    await timeBetween();
    await s.publish(event('later'));
    await s.receive(1);
    t.has(await stateOf(s, 'later'), { state: 'acked' });
  });

  await t.test('when too many others were given up after it', async (t) => {
    const s = await scene(api);
    const stale = { time: '2020-01-01T00:00:00Z', emttl: 1 };
    await s.publish(range(2010).map((index) => event(index, index % 2 === 0 ? stale : {})));
    await s.receive(1005);
    const states = await Promise.all(['0', '2008', '2009'].map((id) => stateOf(s, id)));
    t.has(states, [{ state: 'unknown' }, { state: 'expired' }, { state: 'acked' }]);
  });
});
