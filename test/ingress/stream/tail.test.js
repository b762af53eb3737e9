import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { hasTopic, isRefused } from '../support.js';

const { api } = await startMesh(t, { runtime: { topicDefaults: { partitions: 1 } } });

/** `read(count)` resolves to what has come: the id of each event, or the data of a gap. */
async function openTail(t, query, { lastEventId, on = api } = {}) {
  const headers = lastEventId ? { 'last-event-id': lastEventId } : {};
  const tail = await on.sse(`/events/tail?${new URLSearchParams(query)}`, headers);
  t.teardown(tail.close);
  await eventually(() => tail.lastId, 'the first id');
  return Object.assign(tail, {
    async read(count) {
      await eventually(() => tail.messages.length >= count, `${count} messages`);
      return tail.messages.map(({ event, data }) =>
        event === 'gap' ? JSON.parse(data) : JSON.parse(data).id,
      );
    },
  });
}

t.test('from is latest unless it says earliest or a time', async (t) => {
  await api.publish('from', event('old'));
  const storedByMs = Date.now();
  const betweenMs = await eventually(() => Date.now() > storedByMs && Date.now());
  await api.publish('from', event('recent'));
  const anHourAhead = new Date(betweenMs + 3_600_000).toISOString();
  const open = (query) => openTail(t, { topic: 'from', ...query });
  const latest = await open({});
  const earliest = await open({ from: 'earliest' });
  const timed = await open({ from: anHourAhead.replace('Z', '+01:00') });
  await api.publish('from', event('new'));
  t.strictSame(await latest.read(1), ['new']);
  t.strictSame(await earliest.read(3), ['old', 'recent', 'new']);
  t.strictSame(await timed.read(2), ['recent', 'new']);
  t.strictSame(await api.admin('GET', '/subscriptions?topic=from'), []);
});

t.test('filters choose the events, and expired ones are left out', async (t) => {
  const filters = JSON.stringify([{ prefix: { type: 'order.' } }, { sql: 'total > 10' }]);
  const tail = await openTail(t, { topic: 'filtered', filters });
  await api.publish('filtered', [
    event(1, { type: 'order.paid', total: 11 }),
    event(2, { type: 'order.paid', total: 10 }),
    event(3, { type: 'refund', total: 11 }),
    event(4, { type: 'order.paid', total: 11, time: '2020-01-01T00:00:00Z', emttl: '1' }),
    event(5, { type: 'order.sent', total: 99 }),
  ]);
  t.strictSame(await tail.read(2), ['1', '5']);
});

t.test('any id resumes with nothing missed or repeated, also after a restart', async (t) => {
  const before = await startMesh(t);
  const first = await openTail(t, { topic: 't' }, { on: before.api });
  const beforeAny = first.lastId;
  await before.api.publish(
    't',
    range(200).map((id) => event(id)),
  );
  const seen = await first.read(200);
  await before.server.close();
  await eventually(() => first.isEnded);

  const { api } = await startMesh(t, { data: before.data });
  await api.publish(
    't',
    range(100).map((id) => event(200 + id)),
  );
  for (const count of [0, 1, 77, 200]) {
    const lastEventId = first.messages[count - 1]?.id ?? beforeAny;
    const resumed = await openTail(t, { topic: 't', from: 'latest' }, { on: api, lastEventId });
    const all = [...seen.slice(0, count), ...(await resumed.read(300 - count))];
    t.strictSame(
      all.map(Number).sort((a, b) => a - b),
      range(300),
      `after ${count}`,
    );
  }
});

t.test('the id can go in the query, but the header wins', async (t) => {
  await api.publish('query', [event(1), event(2), event(3)]);
  const whole = await openTail(t, { topic: 'query', from: 'earliest' });
  await whole.read(3);
  const [first, second] = whole.messages.map(({ id }) => id);
  const query = { topic: 'query', lastEventId: first };
  t.strictSame(await (await openTail(t, query)).read(2), ['2', '3']);
  t.strictSame(await (await openTail(t, query, { lastEventId: second })).read(1), ['3']);
  const response = await api.request('GET', `/events/tail?topic=query&lastEventId=${first},0`);
  isRefused(t, response, 400, 'INVALID_REQUEST', /Last-Event-ID/, 'too many partitions');
});

t.test('a gap says how many events retention took first', async (t) => {
  const { lastId: lastEventId, close } = await openTail(t, { topic: 'trimmed' });
  close();
  await api.publish('trimmed', [event(1), event(2), event(3)]);
  await api.admin('PUT', '/topics/trimmed', { retentionMs: 1 });
  await eventually(async () => (await api.admin('GET', '/topics/trimmed')).events === 0);
  await api.admin('PUT', '/topics/trimmed', { retentionMs: null });
  await api.publish('trimmed', event(4));

  const tail = await openTail(t, { topic: 'trimmed' }, { lastEventId });
  t.strictSame(await tail.read(2), [{ reason: 'retention', missed: 3, partition: 0 }, '4']);
  const afterGap = await openTail(t, { topic: 'trimmed' }, { lastEventId: tail.messages[0].id });
  t.strictSame(await afterGap.read(1), ['4'], 'the gap is told once');
});

t.test('deleting the topic ends the stream, and reconnecting does not bring it back', async (t) => {
  await api.admin('PUT', '/topics/deleted', { partitions: 3 });
  const tail = await openTail(t, { topic: 'deleted' });
  await api.publish('deleted', event('old'));
  await tail.read(1);
  await api.admin('DELETE', '/topics/deleted');
  await eventually(() => tail.isEnded);
  t.ok(tail.response.complete, 'it ends cleanly');

  const resume = () => openTail(t, { topic: 'deleted' }, { lastEventId: tail.lastId });
  const waiting = await resume();
  t.notOk(await hasTopic(api, 'deleted'));
  await api.publish('deleted', event('new'));
  const expected = [{ reason: 'topic re-created' }, 'new'];
  t.strictSame(await waiting.read(2), expected);
  t.strictSame(await (await resume()).read(2), expected);
});

t.test('a reader that pauses gets everything once it reads again', async (t) => {
  const tail = await openTail(t, { topic: 'paused' });
  tail.response.pause();
  const data = 'x'.repeat(100_000);
  await api.publish(
    'paused',
    range(150).map((id) => event(id, { data })),
  );
  tail.response.resume();
  t.strictSame(await tail.read(150), range(150).map(String));
});

t.test('tails that share reads keep their own filters and their own ids', async (t) => {
  await api.admin('PUT', '/topics/shared', { partitions: 4 });
  const batch = (from) => range(40).map((n) => event(from + n, { isodd: n % 2 === 1 }));
  const open = (query, lastEventId) => openTail(t, { topic: 'shared', ...query }, { lastEventId });
  const early = await Promise.all(range(10).map(() => open({})));
  const odd = await open({ filters: JSON.stringify([{ sql: 'isodd' }]) });
  await api.publish('shared', batch(0));
  const late = await open({});
  await api.publish('shared', batch(40));

  const numbers = async (tail, count) => (await tail.read(count)).map(Number).sort((a, b) => a - b);
  for (const tail of early) t.strictSame(await numbers(tail, 80), range(80));
  t.strictSame(
    await numbers(odd, 40),
    range(80).filter((n) => n % 2 === 1),
  );
  t.strictSame(await numbers(late, 40), range(80).slice(40));
  for (const tail of [early[9], late]) {
    const rest = tail.messages.slice(20).map(({ data }) => Number(JSON.parse(data).id));
    const resumed = await open({}, tail.messages[19].id);
    t.strictSame(
      await numbers(resumed, rest.length),
      rest.sort((a, b) => a - b),
    );
  }
});
