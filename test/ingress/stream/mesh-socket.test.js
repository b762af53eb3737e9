import { crc32 } from 'node:zlib';
import t from 'tap';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';
import { idsOf, meshSocket, storedIds } from '../support.js';

const options = { runtime: { topicDefaults: { partitions: 1 } } };
const { api, logs } = await startMesh(t, options);

const deliveryIdsOf = (entries) => entries.map(({ deliveryId }) => deliveryId);

/** A connection that has been delivered one event. `settle` sends a command about it. */
async function holdingOne(t, name, subscription, on = api) {
  const id = await on.subscribe(name, name, { backoffMs: 0, ...subscription });
  await on.publish(name, event(1));
  const connection = await meshSocket(t, on, name);
  await connection.ask({ type: 'credit', window: 10 });
  const deliveryIds = deliveryIdsOf(await connection.received(1));
  const settle = (type, fields) => connection.ask({ type, deliveryIds, ...fields });
  return { ...connection, id, deliveryIds, settle };
}

t.test('publish says where each event went, and which were repeats', async (t) => {
  await api.admin('PUT', '/topics/placed', { partitions: 2 });
  const { ask } = await meshSocket(t, api);
  const keyed = (id, partitionkey) => event(id, { partitionkey });
  const events = [keyed(1, 'a'), keyed(2, 'd'), keyed(1, 'a'), keyed(3, 'a')];
  t.strictSame(await ask({ type: 'publish', topic: 'placed' }, events), {
    type: 'done',
    id: 1,
    partitions: events.map(({ partitionkey }) => crc32(partitionkey) % 2),
    offsets: [0, 0, 0, 1],
    duplicates: [2],
  });
  const local = { type: 'publish', topic: 'placed', durability: 'local' };
  t.strictSame(await ask(local, [event(4)]), { type: 'done', id: 2 });
});

t.test('a command without an id is answered only if it fails', async (t) => {
  const { socket, ask, answers } = await meshSocket(t, api);
  socket.send(`{"type":"publish","topic":"quiet"}\n${JSON.stringify(event(1))}`);
  socket.send('{"type":"credit"}');
  await ask({ type: 'publish', topic: 'quiet' }, [event(2)]);
  t.strictSame(answers, [
    { type: 'error', error: "missing field 'window'", code: 'INVALID_REQUEST' },
    { type: 'done', id: 1, partitions: [0], offsets: [1], duplicates: [] },
  ]);
});

t.test('deliveries keep within the credit, and an ack makes room', async (t) => {
  const subscriptionId = await api.subscribe('credit', 'credit', { ackTimeoutMs: 45_000 });
  await api.publish('credit', [event(1), event(2), event(3), event(4)]);
  const { ask, received, entries } = await meshSocket(t, api, 'credit');
  const inFlight = async () =>
    (await api.admin('GET', `/subscriptions/${subscriptionId}`)).inFlight;
  t.equal(await inFlight(), 0);

  await ask({ type: 'credit', window: 2 });
  await received(2);
  t.equal(await inFlight(), 2);
  t.strictSame(entries[0].head, {
    type: 'deliveries',
    subscriptionId,
    ordering: 'key',
    ackTimeoutMs: 45_000,
    topic: 'credit',
    partition: 0,
    deliveryIds: deliveryIdsOf(entries),
    offsets: [0, 1],
    attempts: [1, 1],
  });

  t.has(await ask({ type: 'ack', deliveryIds: [entries[0].deliveryId] }), { type: 'done' });
  await received(3);
  t.equal(await inFlight(), 2);
  t.strictSame(idsOf(entries), ['1', '2', '3']);
});

t.test('a nack uses an attempt, and a release does not', async (t) => {
  const { ask, settle, received, entries, deliveryIds } = await holdingOne(t, 'nack');
  t.strictSame((await settle('nack', { delayMs: 0 })).stale, []);
  const second = (await received(2))[1];
  await ask({ type: 'nack', deliveryIds: [second.deliveryId], release: true });
  await received(3);
  t.strictSame(
    entries.map(({ attempt }) => attempt),
    [1, 2, 2],
  );
  t.strictSame((await settle('nack')).stale, deliveryIds, 'the first attempt is over');
  t.strictSame((await settle('extend')).stale, deliveryIds);
});

t.test('a nack can dead-letter, with a reason', async (t) => {
  const { settle } = await holdingOne(t, 'dead');
  await settle('nack', { deadLetter: true, reason: 'no such customer' });
  const entry = await eventually(
    async () => (await api.admin('GET', '/dead-letters?topic=dead')).entries[0],
  );
  t.has(entry, { reason: 'no such customer', event: event(1) });
});

t.test('extend sets the deadline anew', async (t) => {
  const { settle, received } = await holdingOne(t, 'extend', { ackTimeoutMs: 3_600_000 });
  t.strictSame((await settle('extend', { ackTimeoutMs: 1 })).stale, []);
  t.equal((await received(2))[1].attempt, 2);
});

t.test('an ack from before a seek is stale', async (t) => {
  const { id, settle, deliveryIds } = await holdingOne(t, 'seek');
  await api.admin('POST', `/subscriptions/${id}/seek`, { to: 'latest' });
  t.strictSame((await settle('ack')).stale, deliveryIds);
});

t.test('goodbye answers what came before, and releases deliveries at no cost', async (t) => {
  const { ask, socket, answers, closed } = await holdingOne(t, 'goodbye');
  const asked = [ask({ type: 'publish', topic: 'last' }, [event(1)]), ask({ type: 'goodbye' })];
  socket.send(`{"id":99,"type":"publish","topic":"last"}\n${JSON.stringify(event(2))}`);
  t.equal(await closed, 1000);
  t.has(await Promise.all(asked), [{ type: 'done' }, { type: 'done' }]);
  t.equal(answers.length, 3, 'what follows a goodbye is not read');
  t.strictSame(await storedIds(api, 'last'), ['1']);
  t.has(await api.receive('goodbye', 1), [{ attempt: 1 }]);
});

t.test('a dropped connection uses an attempt', async (t) => {
  const { socket } = await holdingOne(t, 'drop');
  socket.terminate();
  t.has(await api.receive('drop', 1), [{ attempt: 2 }]);
});

t.test('a stopping server closes every kind of connection with 1001', async (t) => {
  const { api, server } = await startMesh(t, options);
  const consumer = await holdingOne(t, 'stop', {}, api);
  const publisher = await meshSocket(t, api);
  const plain = await api.socket('/events/stream?clientId=plain');
  const plainClosed = new Promise((resolve) => plain.once('close', resolve));
  await server.close();
  const codes = await Promise.all([consumer.closed, publisher.closed, plainClosed]);
  t.strictSame(codes, [1001, 1001, 1001]);
});

t.test('a bad command gets an error that names the cause, and the connection lives', async (t) => {
  const { socket, ask, answers } = await meshSocket(t, api);
  const publish = { type: 'publish', topic: 'errors', resume: true };
  const tooLarge = event(1, { data: 'x'.repeat(1024 * 1024) });
  for (const [head, events, code, error, index] of [
    [{}, [], 'INVALID_REQUEST', /'type': must be credit, publish/],
    [{ type: 'subscribe' }, [], 'INVALID_REQUEST', /'type': must be credit, publish/],
    [{ type: 'credit', window: -1 }, [], 'INVALID_REQUEST', /'window'/],
    [{ type: 'ack' }, [], 'INVALID_REQUEST', /missing field 'deliveryIds'/],
    [{ type: 'ack', deliveryIds: ['x'] }, [], 'DELIVERY_NOT_FOUND', /unknown deliveryId "x"/],
    [{ type: 'nack', deliveryIds: [], delay: 1 }, [], 'INVALID_REQUEST', /unknown field 'delay'/],
    [{ type: 'extend', deliveryIds: [], ackTimeoutMs: 0 }, [], 'INVALID_REQUEST', /'ackTimeoutMs'/],
    [{ type: 'goodbye', now: true }, [], 'INVALID_REQUEST', /unknown field 'now'/],
    [{ ...publish, topic: undefined }, [], 'INVALID_REQUEST', /missing field 'topic'/],
    [{ ...publish, topic: 'a*' }, [], 'INVALID_NAME', /topic must not hold/],
    [{ ...publish, durability: 'no' }, [], 'INVALID_REQUEST', /'durability'/],
    [publish, [event(1), event('')], 'INVALID_EVENT', /"id" must not be empty/, 1],
    [publish, [tooLarge], 'EVENT_TOO_LARGE', /max 1048576 bytes/, 0],
  ]) {
    const answer = await ask(head, events);
    t.match(answer, { type: 'error', code, error }, `${JSON.stringify(head)}: ${code}`);
    t.equal(answer.index, index);
  }

  answers.length = 0;
  for (const message of ['', '{', '[]', Buffer.of(0xff), '{"type":"goodbye","id":"a"}']) {
    socket.send(message);
  }
  await eventually(() => answers.length === 5);
  t.strictSame(new Set(answers.map(({ id, code }) => id ?? code)), new Set(['INVALID_REQUEST']));
  t.has(await ask(publish, [event(1)]), { type: 'done', offsets: [0] });
  t.strictSame(
    logs.filter(({ level }) => level >= 40),
    [],
  );
});
