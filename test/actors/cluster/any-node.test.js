import t from 'tap';
import { AVRO, cutShort, dataOf, ORDER, order, orderEvent } from '../../decoding/support.js';
import { event } from '../../support/api.js';
import { spawnNodes } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';
import { eventually } from '../../support/wait.js';

const { urls } = await startNats(t);
const { nodes } = await spawnNodes(t, { urls });
const [a, b, c] = nodes.map(({ api }) => api);

const idsOf = (entries) => entries.map((entry) => entry.event.id).sort();
const events = (count, fields) => Array.from({ length: count }, (_, id) => event(id, fields));

t.test('subscribe, publish, poll and ack each go through another node', async (t) => {
  const id = await a.subscribe('reader', 'orders');
  await b.publish('orders', events(40));
  const entries = await c.receive('reader', 40, { ack: false });
  t.strictSame(
    idsOf(entries),
    events(40)
      .map((own) => own.id)
      .sort(),
  );
  t.strictSame(await a.ack(entries), { status: 'acked', stale: [] });
  t.match(await b.admin('GET', `/subscriptions/${id}`), { backlog: 0, inFlight: 0 });
});

t.test('a retry through another node is stored once', async (t) => {
  const first = await a.publish('retried', event('x'));
  t.strictSame(await b.publish('retried', event('x')), { ...first, duplicate: true });
});

t.test('acks through one node open the window of a stream on another', async (t) => {
  await a.subscribe('streamer', 'windowed', { maxInFlight: 5 });
  await b.publish('windowed', events(30));
  const stream = await c.sse('/events/stream?clientId=streamer');
  t.teardown(stream.close);
  for (let acked = 0; acked < 30; acked += 5) {
    await eventually(() => stream.messages.length >= acked + 5);
    t.equal(stream.messages.length, acked + 5);
    await a.ack(stream.messages.slice(acked).map(({ data }) => JSON.parse(data)));
  }
});

t.test('each node sees at once what another has confirmed', async (t) => {
  for (let round = 1; round <= 15; round++) {
    const [writer, reader] = [nodes[round % 3].api, nodes[(round + 1) % 3].api];
    await writer.admin('PUT', '/topics/seen', { partitions: 1, retentionMs: 1e9 + round });
    t.equal((await reader.admin('GET', '/topics/seen')).retentionMs, 1e9 + round);
  }
  await a.publish('seen', event('old'));
  await b.admin('DELETE', '/topics/seen');
  t.match(await a.publish('seen', event('old')), { offset: 0, duplicate: false });
});

t.test('a reply reaches a request that waits on another node', async (t) => {
  await b.subscribe('responder', 'questions');
  const answer = a.ok('POST', '/events/request?topic=questions', event('question'));
  const [{ event: question }] = await b.receive('responder', 1);
  await c.ok('POST', '/events/reply', {
    correlationId: question.emcorrelationid,
    event: event('answer'),
  });
  t.strictSame(await answer, event('answer'));
});

t.test('a tail resumes on another node', async (t) => {
  const first = await a.sse('/events/tail?topic=tailed');
  await b.publish('tailed', events(10));
  await eventually(() => first.messages.length === 10);
  first.close();
  await b.publish('tailed', event('later'));
  const second = await c.sse('/events/tail?topic=tailed', { 'last-event-id': first.lastId });
  t.teardown(second.close);
  await eventually(() => second.messages.length > 0);
  t.strictSame(
    second.messages.map(({ data }) => JSON.parse(data)),
    [event('later')],
  );
});

t.test('a lite topic is one queue for all nodes', async (t) => {
  const query = 'topic=parent&lite=one';
  await a.ok('POST', `/events/lite/publish?${query}`, event(1));
  await b.ok('POST', `/events/lite/publish?${query}`, event(2));
  t.strictSame(await c.ok('GET', `/events/lite/poll?${query}`), [event(1), event(2)]);
  t.strictSame(await a.ok('GET', `/events/lite/poll?${query}&timeoutMs=0`), []);
});

t.test('what one node sent of a lite topic is confirmed through another', async (t) => {
  const query = 'topic=parent&lite=confirmed&timeoutMs=0&max=1';
  const poll = (api, after) => api.request('GET', `/events/lite/poll?${query}&after=${after}`);
  for (const id of [1, 2])
    await a.ok('POST', '/events/lite/publish?topic=parent&lite=confirmed', event(id));
  await poll(a, 0);
  const { body, headers } = await poll(b, 0);
  t.strictSame(body, [event(1)]);
  t.strictSame((await poll(c, headers.get('actormesh-after'))).body, [event(2)]);
});

t.test("events of 1 MiB pass NATS's default max_payload, also as dead letters", async (t) => {
  const large = (id) => {
    const room = 1024 * 1024 - JSON.stringify(event(id, { data: '' })).length;
    return event(id, { data: String(id).repeat(room) });
  };
  await a.admin('PUT', '/topics/large', { partitions: 1 });
  const id = await a.subscribe('heavy', 'large');
  // One of the three is the partition's own node, and two reach it over NATS.
  for (const [index, api] of [a, b, c].entries()) await api.publish('large', large(index));
  await b.publish('large', [3, 4, 5, 6, 7].map(large));
  const entries = await c.receive('heavy', 8, { ack: false });
  t.ok(
    entries.every((entry, index) => JSON.stringify(entry.event) === JSON.stringify(large(index))),
  );

  await b.nack(entries[0], { deadLetter: true });
  const dead = await eventually(
    async () => (await a.admin('GET', '/dead-letters?topic=large')).entries[0],
  );
  t.ok(dead.event.data === large(0).data);
  t.equal(dead.subscriptionId, id);
});

t.test('a mesh of another name shares the servers and nothing else', async (t) => {
  const {
    nodes: [other],
  } = await spawnNodes(t, { urls, count: 1 });
  await other.api.publish('theirs', event(1));
  t.strictSame(
    (await other.api.admin('GET', '/topics')).map(({ name }) => name),
    ['theirs'],
  );
  t.notOk((await a.admin('GET', '/topics')).some(({ name }) => name === 'theirs'));
  t.equal((await a.admin('GET', '/cluster')).nodes.length, 3);
});

t.test('nodes advertise the formats that they speak', async (t) => {
  const view = await b.admin('GET', '/cluster');
  t.equal(view.self, 'b');
  t.strictSame(
    view.nodes.map(({ id, formats }) => [id, formats]),
    ['a', 'b', 'c'].map((id) => [id, { wire: [5], storage: [2] }]),
  );
});

t.test('a schema and a framing hold on every node at once', async (t) => {
  await c.subscribe('decoder', 'framed');
  await a.admin('POST', '/schemas', { format: 'AVRO', schema: ORDER });
  await b.admin('PUT', '/topics/framed', { framing: { ...AVRO, validate: true } });
  await t.rejects(c.publish('framed', cutShort('short')), { status: 422, code: 'BAD_PAYLOAD' });
  await c.publish('framed', orderEvent(1));
  t.strictSame(dataOf(await a.receive('decoder', 1)), [order(1)]);
});
