import t from 'tap';
import { startMesh } from '../../../support/mesh.js';
import { eventually } from '../../../support/wait.js';
import {
  attemptsOf,
  connect,
  HOUR_MS,
  idsOf,
  NO_BACKOFF,
  numbered,
  plain,
  scene,
  TRANSPORTS,
} from '../support.js';

const { api } = await startMesh(t);
const one = (verb, { deliveryId }, options) =>
  api.request('POST', `/events/${verb}`, { deliveryId, ...options });

t.test(
  'a lease that runs out uses an attempt, and a late ack still settles the event',
  async (t) => {
    const s = await scene(api, { ackTimeoutMs: 50, maxAttempts: 1000, ...NO_BACKOFF });
    await s.publish(plain('a'));
    const [first] = await s.take();
    const [second] = await s.take();
    t.strictSame(attemptsOf([first, second]), ['a#1', 'a#2']);
    for (const verb of ['nack', 'extend']) {
      t.has(await one(verb, first), { status: 409, body: { code: 'DELIVERY_STALE' } });
    }
    for (const entry of [first, first, second]) {
      t.has(await one('ack', entry), { status: 200, body: { status: 'acked' } });
    }
    t.has(await s.admin('GET'), { backlog: 0, oldestUnackedAgeMs: null });
    t.strictSame(await api.poll(s.name, { timeoutMs: 100 }), []);
  },
);

t.test('a nack waits out a back-off that doubles', async (t) => {
  const s = await scene(api, { backoffMs: 50 });
  await s.publish(plain('a'));
  let entries = await s.take();
  for (const leastMs of [40, 80, 160]) {
    const nackedAtMs = Date.now();
    await api.nack(entries);
    entries = await s.take();
    t.ok(Date.now() - nackedAtMs >= leastMs, `${leastMs} ms or more`);
  }
  t.strictSame(attemptsOf(entries), ['a#4']);
});

t.test(
  'delayMs replaces the back-off, release uses no attempt, deadLetter skips the rest',
  async (t) => {
    const s = await scene(api, { backoffMs: HOUR_MS, maxBackoffMs: HOUR_MS });
    await s.publish(plain('backs off', 'delayed', 'released', 'put off', 'dead'));
    const options = [
      {},
      { delayMs: 0 },
      { release: true },
      { release: true, delayMs: HOUR_MS },
      { deadLetter: true, reason: 'bad' },
    ];
    for (const [index, entry] of (await s.take()).entries()) await api.nack(entry, options[index]);
    t.strictSame(attemptsOf(await s.take()), ['delayed#2', 'released#1']);
    t.has(await s.dead(1), [{ event: { id: 'dead' }, attempts: 1, reason: 'bad' }]);
    t.has(await s.admin('GET'), { backlog: 4, inFlight: 2, deadLettered: 1 });
  },
);

t.test('the default cap gives way to a longer back-off, and a given one does not', async (t) => {
  for (const [options, maxBackoffMs] of [
    [{ backoffMs: 60_000 }, 60_000],
    [{ backoffMs: 2000 }, 16_000],
    [{ backoffMs: 60_000, maxBackoffMs: 5000 }, 5000],
  ]) {
    const s = await scene(api, options);
    t.has(await s.admin('GET'), { maxBackoffMs });
  }
});

t.test('extend sets a new deadline, counted from now', async (t) => {
  const s = await scene(api, NO_BACKOFF);
  await s.publish(plain('longer', 'shorter'));
  const [longer, shorter] = await s.take();
  await s.admin('PUT', '', { ackTimeoutMs: 1 });
  t.has(await one('extend', longer, { ackTimeoutMs: HOUR_MS }), { status: 200 });
  t.has(await one('extend', shorter), { status: 200 }, "by default, the subscription's time-out");
  t.strictSame(attemptsOf(await s.take()), ['shorter#2']);
});

t.test('a poll that is abandoned uses no attempt', async (t) => {
  const s = await scene(api, { backoffMs: HOUR_MS, maxBackoffMs: HOUR_MS });
  const hangUp = new AbortController();
  const path = `/events/poll?clientId=${s.name}&timeoutMs=60000`;
  const abandoned = api.request('GET', path, undefined, { signal: hangUp.signal });
  await s.peek();
  hangUp.abort();
  await t.rejects(abandoned, { name: 'AbortError' });
  await s.peek();
  await s.publish(plain('a'));
  t.strictSame(attemptsOf(await s.take()), ['a#1']);
});

const LOADS = {
  'one hot partition': [4, () => ({ partitionkey: 'hot' })],
  'many partitions': [24, () => ({})],
};

for (const [load, [partitions, fieldsOf]] of Object.entries(LOADS)) {
  const loaded = async () => {
    const s = await scene(api, { maxInFlight: 7, ordering: 'none' }, { partitions });
    await s.publish(numbered(60, fieldsOf));
    return s;
  };

  t.test(`polls of one client have exactly maxInFlight open, on ${load}`, async (t) => {
    const s = await loaded();
    const entries = [...(await s.take(3)), ...(await s.receive(4, { ack: false }))];
    t.strictSame([entries.length, await s.peek()], [7, []]);
    await api.ack(entries.slice(0, 2));
    await api.nack(entries[2], { delayMs: HOUR_MS });
    t.equal((await s.receive(3, { ack: false })).length, 3, 'nacked ones do not count');
    t.strictSame(await s.peek(), []);
    t.has(await s.admin('GET'), { inFlight: 7 });
  });

  for (const transport of TRANSPORTS) {
    t.test(`${transport} has exactly maxInFlight open, on ${load}`, async (t) => {
      const s = await loaded();
      const consumer = await connect(t, api, transport, s.name);
      const excess = [];
      for (let acked = 0; acked < 50; acked += 5) {
        const entries = await consumer.received(acked + 7);
        excess.push((await s.admin('GET')).inFlight - 7, entries.length - acked - 7);
        await api.ack(entries.slice(acked, acked + 5));
      }
      t.strictSame(new Set(excess), new Set([0]));
    });
  }
}

t.test('a stream without credit has 100 open, and a polling client 1,000', async (t) => {
  const s = await scene(api, {}, { partitions: 4 });
  await s.publish(numbered(1200));
  await (await connect(t, api, 'SSE', s.name)).received(100);
  t.equal((await s.receive(1000, { ack: false })).length, 1000);
  t.strictSame(await s.peek(), []);
  t.has(await s.admin('GET'), { inFlight: 1100 });
});

t.test('a last attempt has a poll response to itself', async (t) => {
  const s = await scene(api, { maxAttempts: 2, ...NO_BACKOFF });
  await s.publish(plain('a', 'b'));
  await api.nack(await s.take());
  await s.publish(plain('c', 'd'));
  const responses = [await s.take(), await s.take(), await s.take()];
  t.strictSame(responses.map(attemptsOf), [['a#2'], ['b#2'], ['c#1', 'd#1']]);
});

t.test('a last attempt has a connection to itself, across partitions', async (t) => {
  const s = await scene(api, { maxAttempts: 2, ...NO_BACKOFF }, { partitions: 4 });
  const consumer = await connect(t, api, 'SSE', s.name);
  await s.publish(numbered(8));
  const [failing, ...others] = await consumer.received(8);
  await api.nack(failing);
  t.has(await s.admin('GET'), { inFlight: 7 }, 'it waits for the open ones');
  await api.ack(others);
  const last = (await consumer.received(9))[8];
  t.strictSame(attemptsOf([last]), [`${failing.event.id}#2`]);
  await s.publish(plain('w', 'x', 'y', 'z'));
  t.has(await s.admin('GET'), { inFlight: 1 }, 'and the next ones wait for it');
  await api.ack(last);
  await eventually(() => consumer.entries.length === 13);
  t.strictSame(idsOf(consumer.entries.slice(9)).sort(), ['w', 'x', 'y', 'z']);
});
