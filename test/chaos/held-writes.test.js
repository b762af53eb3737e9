import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { WriteGate } from '../support/storage.js';
import { eventually } from '../support/wait.js';

// A kill cannot show that something left before its sync. Holding the writes back can.

t.setTimeout(120_000);

const gate = new WriteGate();
const { api } = await startMesh(
  t,
  {
    runtime: { topicDefaults: { partitions: 1 } },
    security: { gate: { egressAllow: ['127.0.0.1'] } },
  },
  { wrapStorage: gate.wrap },
);
await api.subscribe('bystander', 'quiet');
t.afterEach(() => gate.release());

/** Something that is done once the promise has resolved. */
function done(promise) {
  let isDone = false;
  void promise.then(() => (isDone = true));
  return () => isDone;
}

/**
 * Holds all writes, and calls `begin`, which returns probes by name. None of them may become true
 * before the writes go through, and all must after.
 */
async function assertWaitsForDisk(t, begin) {
  gate.hold();
  const probes = await begin();
  const passed = () => Object.keys(probes).filter((name) => probes[name]());
  await eventually(() => gate.held.length > 0, 'a write');
  await api.poll('bystander', { timeoutMs: 300 });
  t.strictSame(passed(), [], 'nothing happens while the writes are held');
  gate.release();
  await eventually(() => passed().length === Object.keys(probes).length, 'all to go through');
}

async function meshSocket(t, query = '') {
  const socket = await api.socket(`/events/stream${query}`, 'actormesh.v1');
  t.teardown(() => socket.terminate());
  return socket;
}

/** Sends a command, and returns a probe for its confirmation. */
function command(socket, head, ...events) {
  socket.send([{ ...head, id: 1 }, ...events].map((line) => JSON.stringify(line)).join('\n'));
  return () => socket.messages.some((message) => message.startsWith('{"type":"done"'));
}

async function subscribeAll(topic) {
  for (const name of ['poll', 'sse', 'plain', 'v1']) await api.subscribe(`${topic}-${name}`, topic);
}

/** Opens a consumer on each transport that leases, and returns probes for their deliveries. */
async function consumeAll(t, topic) {
  const query = (name) => `?clientId=${topic}-${name}`;
  const sse = await api.sse(`/events/stream${query('sse')}`);
  const plain = await api.socket(`/events/stream${query('plain')}`);
  const v1 = await meshSocket(t, query('v1'));
  v1.send(JSON.stringify({ type: 'credit', window: 10 }));
  t.teardown(() => [sse.close(), plain.terminate()]);
  const hasMessages = (stream) => () => stream.messages.length > 0;
  return {
    poll: done(api.receive(`${topic}-poll`, 1, { ack: false })),
    sse: hasMessages(sse),
    plain: hasMessages(plain),
    v1: hasMessages(v1),
  };
}

t.test('no publish is confirmed, nor a repeat of it', async (t) => {
  // A topic each, so that none merely waits behind the write of another.
  const topics = ['single', 'batch', 'local', 'socket'];
  for (const topic of topics) await api.publish(topic, event('warm'));
  const socket = await meshSocket(t);
  await assertWaitsForDisk(t, () => ({
    single: done(api.publish('single', event(1))),
    repeat: done(api.publish('single', event(1))),
    batch: done(api.publish('batch', [event(1), event(2)])),
    local: done(api.publish('local', event(1), { durability: 'local' })),
    socket: command(socket, { type: 'publish', topic: 'socket' }, event(1)),
    newTopic: done(api.publish('new', event(1))),
  }));
});

t.test('no ack, nack or extension is confirmed', async (t) => {
  const leased = {};
  for (const name of ['ack', 'nack', 'extend', 'socket-ack']) {
    await api.subscribe(name, name);
    await api.publish(name, event(1));
    leased[name] = await api.receive(name, 1, { ack: false });
  }
  const idsOf = (name) => ({ deliveryIds: leased[name].map(({ deliveryId }) => deliveryId) });
  const socket = await meshSocket(t);
  await assertWaitsForDisk(t, () => ({
    ack: done(api.ack(leased.ack)),
    repeat: done(api.ack(leased.ack)),
    nack: done(api.nack(leased.nack)),
    extend: done(api.ok('POST', '/events/extend', idsOf('extend'))),
    socket: command(socket, { type: 'ack', ...idsOf('socket-ack') }),
  }));
});

t.test('no subscription or other definition is confirmed', async (t) => {
  await api.subscribe('first', 'defined', { group: 'shared' });
  const paused = await api.subscribe('paused', 'defined');
  await assertWaitsForDisk(t, () => ({
    subscribe: done(api.subscribe('own', 'defined')),
    join: done(api.subscribe('second', 'defined', { group: 'shared' })),
    pause: done(api.admin('POST', `/subscriptions/${paused}/pause`)),
    topic: done(api.admin('PUT', '/topics/undefined', {})),
  }));
});

t.test('an event is not delivered before it is stored', async (t) => {
  let calls = 0;
  const endpoint = createServer((request, response) => response.end(String(++calls)));
  await once(endpoint.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => endpoint.close().closeAllConnections());
  const webhook = { url: `http://127.0.0.1:${endpoint.address().port}/` };
  await api.subscribe('webhook', 'live', { webhook });
  await subscribeAll('live');
  const consumers = await consumeAll(t, 'live');
  const tail = await api.sse('/events/tail?topic=live');
  t.teardown(tail.close);

  await assertWaitsForDisk(t, () => ({
    ...consumers,
    publish: done(api.publish('live', event(1))),
    tail: () => tail.messages.length > 0,
    webhook: () => calls > 0,
  }));
});

t.test('a stored event is not delivered before its lease is', async (t) => {
  await subscribeAll('backlog');
  await api.publish('backlog', event(1));
  await assertWaitsForDisk(t, () => consumeAll(t, 'backlog'));
});

t.test('a lite topic neither confirms nor hands out an event', async (t) => {
  const publish = (lite) =>
    api.ok('POST', `/events/lite/publish?topic=lites&lite=${lite}`, event(1));
  const take = (lite) =>
    api.ok('GET', `/events/lite/poll?topic=lites&lite=${lite}&timeoutMs=30000`);
  await Promise.all([publish('stored'), publish('live').then(() => take('live'))]);
  await assertWaitsForDisk(t, () => ({
    publish: done(api.ok('POST', '/events/lite/publish?topic=lites&lite=live', event(2))),
    takeLive: done(take('live')),
    takeStored: done(take('stored')),
  }));
});
