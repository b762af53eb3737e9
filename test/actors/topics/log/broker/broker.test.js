import t from 'tap';
import { range } from '../../../../../dist/src/lib/collections.js';
import { MeshError } from '../../../../../dist/src/model/errors.js';
import { idsOf, rawConnection, requestBytes } from '../../../../ingress/support.js';
import { event } from '../../../../support/api.js';
import { persist } from '../../../../support/cluster.js';
import { memoryBroker } from '../../../../support/memory-broker.js';
import { startMesh } from '../../../../support/mesh.js';
import { eventually } from '../../../../support/wait.js';

const real = memoryBroker();
const broker = { ...real };
const parts = { broker: () => broker };
const topicDefaults = { partitions: 1 };
const { api, server } = await startMesh(t, { workers: 1, runtime: { topicDefaults } }, parts);
t.afterEach(() => void Object.assign(broker, real));

const away = () => Promise.reject(new MeshError('UNAVAILABLE', 'away'));
const countOf = async (topic) => (await api.admin('GET', `/topics/${topic}`)).events;
const publishing = (topic, sent) => requestBytes('POST', `/events/publish?topic=${topic}`, sent);

/** As another producer. */
async function produce(name, records, partition = 0) {
  const place = { topic: await real.openTopic('default', name, 1), partition };
  const whole = records.map(({ key, value, headers = [], timeMs = Date.now() }) => ({
    timeMs,
    key: key ? Buffer.from(key) : null,
    value: Buffer.from(value),
    headers,
  }));
  await real.append(place, '', whole);
}

t.test('a batch that is larger than the cache is not read once for each event', async (t) => {
  const topic = 'dense';
  const records = range(400).map(() => ({ value: 'x'.repeat(40_000) }));
  await produce(topic, records);
  let reads = 0;
  broker.read = (...args) => (++reads > 30 ? away() : real.read(...args));
  await api.subscribe(topic, topic);
  const entries = await api.receive(topic, 400);
  t.strictSame(
    entries.map(({ offset }) => offset),
    range(400),
  );
});

t.test("a key's events are found again in a broker after they were stepped over", async (t) => {
  const topic = 'hot';
  const hot = range(3000).map((id) => event(id, { partitionkey: 'hot' }));
  await api.subscribe(topic, topic);
  for (const half of [hot.slice(0, 1500), hot.slice(1500), [event('other')]])
    await api.publish(topic, half);
  const [head] = await api.poll(topic, { max: 1, timeoutMs: 10_000 });
  t.equal((await api.receive(topic, 1))[0].event.id, 'other');
  await api.ack(head);
  const ids = [head, ...(await api.receive(topic, 2999))].map(({ event }) => event.id);
  t.equal(ids.join(), range(3000).join());
});

t.test('a topic of our own is trimmed if only others write to it', async (t) => {
  const topic = 'theirs';
  await api.admin('PUT', `/topics/${topic}`, { partitions: 1, retentionMs: 100 });
  await api.subscribe(topic, topic);
  await produce(topic, [{ value: 'a' }]);
  await t.resolves(eventually(async () => (await countOf(topic)) === 0, 'a trim', 10_000));
});

t.test('retention spares an event whose commit the broker does not show yet', async (t) => {
  const topic = 'lagging';
  await api.admin('PUT', `/topics/${topic}`, { partitions: 1 });
  await api.subscribe(topic, topic);
  await produce(topic, [{ value: 'old', timeMs: Date.now() - 3_600_000 }]);
  t.equal(await countOf(topic), 2, 'the mesh has heard of its commit');
  broker.extent = async (place) => ({ ...(await real.extent(place)), endOffset: 2 });
  broker.seek = async (...args) => {
    const found = await real.seek(...args);
    return found?.offset < 2 ? found : null;
  };
  const cuts = [];
  broker.trim = (place, before) => (cuts.push(before), real.trim(place, before));
  await api.publish(topic, event('new'));
  await api.admin('PUT', `/topics/${topic}`, { retentionMs: 600_000 });
  t.equal(await eventually(() => cuts[0]), 2);
});

for (const next of ['DELETE', 'PUT']) {
  t.test(`a deletion that the broker missed is finished by the next ${next}`, async (t) => {
    const topic = `deleted-${next}`;
    await api.publish(topic, event(1));
    broker.deleteTopic = away;
    await t.rejects(api.admin('DELETE', `/topics/${topic}`), { status: 503 });
    broker.deleteTopic = real.deleteTopic;
    const answer = await api.admin(next, `/topics/${topic}`, {});
    if (next === 'DELETE') t.notOk(real.topics.has(topic));
    else t.has([answer.broker, await countOf(topic)], [{ attached: false }, 0]);
  });
}

t.test('publishes that wait together share one failure of the broker', async (t) => {
  const topic = 'outage';
  await api.admin('PUT', `/topics/${topic}`, { partitions: 1 });
  let claims = 0;
  broker.claim = async (place) => {
    claims += 1;
    await real.watch(place);
    return away();
  };
  const connection = await rawConnection(t, server.port);
  const answers = await connection.send(...range(20).map((n) => publishing(topic, event(n))));
  t.ok(answers.every(({ body }) => body.code));
  t.ok(claims < 10, `${claims} claims`);
});

t.test('a publish that the topic refuses stops those pipelined behind it', async (t) => {
  const topic = 'chain';
  await api.publish(topic, event(0));
  const connection = await rawConnection(t, server.port);
  const requests = [event(1, { data: 'x'.repeat(3000) }), event(2)].map((sent) =>
    publishing(topic, sent),
  );
  t.strictSame(
    (await connection.send(...requests)).map(({ body }) => body.code),
    ['EVENT_TOO_LARGE', 'EARLIER_PUBLISH_FAILED'],
  );
});

t.test('the deduplication window outlasts a restart', async (t) => {
  const topic = 'window';
  const options = { workers: 1, runtime: { topicDefaults } };
  const before = await startMesh(t, options, parts);
  for (const n of range(4)) await before.api.publish(topic, event(n));
  await before.server.close();
  const after = await startMesh(t, { ...options, data: before.data }, parts);
  t.has(await after.api.publish(topic, event(0)), { duplicate: true });
});

t.test('a retry is known if the broker stored it but its answer was lost', async (t) => {
  const topic = 'unanswered';
  await api.admin('PUT', `/topics/${topic}`, { partitions: 1 });
  broker.append = async (...args) => {
    broker.append = real.append;
    await real.append(...args);
    return away();
  };
  t.has(await persist(() => api.publish(topic, event(1))), { offset: 0, duplicate: true });
});

t.test(
  'a dead letter or a local publish that comes again after the window is stored once',
  async (t) => {
    const runtime = { topicDefaults, limits: { retryWindowMs: 1 } };
    const { api } = await startMesh(t, { workers: 1, runtime }, parts);
    const topic = 'doubted';
    const failed = new Set();
    broker.append = async (place, ...rest) => {
      const receipt = await real.append(place, ...rest);
      if (failed.has(place.topic.name)) return receipt;
      failed.add(place.topic.name);
      return away();
    };
    await api.subscribe(topic, topic);
    for (const id of ['a', 'b']) {
      await api.publish(topic, event(id), { durability: 'local' });
      const entries = await api.receive(topic, 1, { ack: false });
      t.strictSame(idsOf(entries), [id]);
      await api.nack(entries, { deadLetter: true });
    }
    // Messages keep their order, so any repeat of the first has come by the time of the second.
    const dead = await eventually(async () => {
      const { entries } = await persist(() => api.admin('GET', `/dead-letters?topic=${topic}`));
      return idsOf(entries).includes('b') && entries;
    });
    t.strictSame([idsOf(dead), failed.size], [['a', 'b'], 2]);
  },
);

t.test('a read that makes no progress is an outage, and not a lost event', async (t) => {
  const topic = 'stalled';
  const id = await api.subscribe(topic, topic);
  await produce(topic, [{ value: 'a' }]);
  await api.nack(await api.receive(topic, 1, { ack: false }), { release: true });
  // This pushes it out of the cache.
  await api.subscribe('filler', 'filler');
  await produce(
    'filler',
    range(20).map(() => ({ value: 'x'.repeat(1_000_000) })),
  );
  await api.receive('filler', 20);
  broker.read = async (place, offset) => {
    broker.read = real.read;
    return { records: [], nextOffset: offset, firstOffset: 0 };
  };
  t.match(await persist(() => api.receive(topic, 1)), [{ offset: 0 }]);
  t.equal(broker.read, real.read);
  t.has(await api.admin('GET', `/subscriptions/${id}`), { unreadable: 0 });
});

t.test('a note that is not whole is ignored', async (t) => {
  const topic = 'noted';
  const note = { note: { kind: 'replay', subscriptionId: 'other' }, digest: 'ab' };
  await api.subscribe(topic, topic);
  const headers = [['actormesh-note-v1', Buffer.from(JSON.stringify(note))]];
  await produce(topic, [{ value: 'a', headers }, { value: 'b' }]);
  t.match(await api.receive(topic, 1), [{ offset: 0 }]);
});

t.test('a dead letter and its replay are read back with their notes', async (t) => {
  const topic = 'dying';
  await api.subscribe(topic, topic);
  await api.publish(topic, event(1, { dlqreason: 'its own' }));
  // Without a promise that it is alone, a write is not cached.
  broker.append = async (...args) => ({ ...(await real.append(...args)), aloneFrom: null });
  await api.nack(await api.receive(topic, 1, { ack: false }), { deadLetter: true, reason: 'no' });
  await eventually(async () => (await api.admin('GET', `/dead-letters?topic=${topic}`)).entries[0]);
  await api.subscribe('other', topic, { from: 'latest' });
  await api.admin('POST', `/dead-letters/replay?topic=${topic}`, {});
  t.match(await api.receive(topic, 1), [{ event: { dlqreason: 'its own' } }]);
  t.strictSame(await api.poll('other', { timeoutMs: 0 }), []);
});

t.test("a search by key finds other producers' records in any partition", async (t) => {
  const topic = 'searched';
  await api.admin('PUT', `/topics/${topic}`, { partitions: 3 });
  const records = ['wanted', 'other'].map((key) => ({ key, value: 'a' }));
  for (const partition of range(3)) await produce(topic, records, partition);
  const { events, complete } = await api.admin('GET', `/trace?topic=${topic}&key=wanted`);
  t.strictSame([events.map(({ partition }) => partition).sort(), complete], [range(3), true]);
});

t.test('partitions that the broker adds are read, and no key moves', async (t) => {
  const topic = 'grown';
  broker.extent = async (place) => ({
    ...(await real.extent(place)),
    partitions: place.topic.name === topic ? 3 : 1,
  });
  await api.subscribe(topic, topic, { from: 'latest' });
  const { logs: partitions } = real.topics.get(topic);
  partitions.push(...range(2).map(() => ({ records: [], firstOffset: 0, endOffset: 0 })));
  await produce(topic, [{ value: JSON.stringify(event('added')) }], 2);

  const tail = await api.sse(`/events/tail?topic=${topic}`);
  t.teardown(tail.close);
  const bookmark = (await eventually(() => tail.lastId)).replace(/:.*/, ':0');
  t.match(await api.receive(topic, 1), [{ event: { id: 'added' } }]);
  const resumed = await api.sse(`/events/tail?topic=${topic}`, { 'last-event-id': bookmark });
  t.teardown(resumed.close);
  for (const { messages } of [tail, resumed])
    await eventually(() => messages.some(({ data }) => data?.includes('"added"')));

  await api.publish(
    topic,
    range(8).map((n) => event(n, { partitionkey: `key-${n}` })),
  );
  t.strictSame(
    partitions.map(({ records }) => records.length),
    [8, 0, 1],
  );
  t.has(await api.admin('PUT', `/topics/${topic}`, { partitions: 1 }), { partitions: 3 });
});

t.test('a message that is set aside after a part of it was stored takes effect once', async (t) => {
  const options = { workers: 1, runtime: { limits: { retryWindowMs: 1 } } };
  const first = await startMesh(t, options, parts);
  broker.claim = async (place) => ({
    ...(await real.claim(place)),
    ...(place.partition === 1 && { recordBytesMax: 500 }),
  });
  await first.api.admin('PUT', '/topics/mailed', { partitions: 2 });
  const batch = (name, data) =>
    range(8).map((n) => event(`${name}-${n}`, { partitionkey: `key-${n}`, data }));
  const [large, small] = [batch('large', 'x'.repeat(600)), batch('small', 'x')];
  for (const events of [large, small])
    await first.api.publish('mailed', events, { durability: 'local' });
  const stored = () =>
    real.topics
      .get('mailed')
      .logs.flatMap(({ records }) => records.map(({ value }) => JSON.parse(Buffer.from(value)).id));
  const countStored = (name) => stored().filter((id) => id.startsWith(name)).length;
  await eventually(() => countStored('small') === 8);
  t.equal(countStored('large'), 4, 'one partition took its part');
  await first.server.close();

  broker.claim = real.claim;
  let mailbox;
  const wrapStorage = (storage) => (({ mailbox } = storage), storage);
  await startMesh(t, { ...options, data: first.data }, { ...parts, wrapStorage });
  await eventually(async () => (await mailbox.depth()) === 0);
  t.strictSame(stored().sort(), [...large, ...small].map(({ id }) => id).sort());
});
