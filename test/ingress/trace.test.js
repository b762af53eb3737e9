import t from 'tap';
import { range } from '../../dist/src/model/collections.js';
import { timeBetween } from '../actors/topics/support.js';
import { run } from '../cli/support.js';
import { ADMIN_TOKEN, event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';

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
