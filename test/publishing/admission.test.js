import { once } from 'node:events';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { Admission } from '../../dist/src/publishing/admission.js';
import { codeOf, grpcClient, protoEvent, startWithAdapters } from '../ingress/eventmesh/support.js';
import {
  controlledDisk,
  isRefused,
  meshSocket,
  rawConnection,
  requestBytes,
} from '../ingress/support.js';
import { ADMIN_TOKEN, event } from '../support/api.js';
import { eventually } from '../support/wait.js';

/** One topic has room for two bodies of this size, and not for three. */
const LARGE_BYTES = 1_200_000;
const limits = { pendingPublishBytes: 16_000_000 };
const disk = controlledDisk();
/** The bytes of each write to a log, and to the mailbox. */
const writes = new Set();

function wrapStorage(storage) {
  const bytesIn = (value) =>
    value instanceof Uint8Array
      ? value.length
      : Object.values(value instanceof Object ? value : {}).reduce((n, v) => n + bytesIn(v), 0);
  for (const [port, name] of [
    [storage.log, 'append'],
    [storage.mailbox, 'post'],
  ]) {
    const write = port[name].bind(port);
    port[name] = (...args) => (writes.add(bytesIn(args)), write(...args));
  }
  return disk.wrapStorage(storage);
}

const runtime = { limits, topicDefaults: { partitions: 1 } };
const { api, server, logs } = await startWithAdapters(t, { runtime }, { wrapStorage });
const operator = api.as(ADMIN_TOKEN);

let lastId = 0;
const padded = (bytes) => event(++lastId, { data: 'x'.repeat(bytes) });
const largeBatch = () => [padded(LARGE_BYTES / 2), padded(LARGE_BYTES / 2)];
const NOT_JSON = '?'.repeat(LARGE_BYTES);

async function metric(name) {
  const { text } = await operator.request('GET', '/metrics');
  const line = text.split('\n').find((each) => each.startsWith(`actormesh_${name} `));
  return Number(line?.split(' ').at(-1));
}
const reserved = () => metric('pending_publish_bytes');
const untilReserved = (bodies) =>
  eventually(async () => (await reserved()) >= bodies * 2 * LARGE_BYTES, `${bodies} bodies`);
const untilIdle = () => eventually(async () => (await reserved()) === 0, 'all memory is free');

/** Sends only the head of a request. */
async function beginUpload(t, path) {
  const connection = await rawConnection(t, server.port);
  const request = requestBytes('POST', path, NOT_JSON);
  return { answered: connection.send(request.subarray(0, -LARGE_BYTES)), connection };
}

t.test('a flooded topic is refused unread, and keeps nobody else out', async (t) => {
  const release = disk.hold();
  t.teardown(release);
  const admitted = range(2).map(() => api.publish('flood', largeBatch()));
  await untilReserved(2);

  const routes = [
    'publish-batch?',
    'publish?durability=local&',
    'lite/publish?lite=l&',
    'request?',
  ];
  for (const route of routes) {
    const { answered } = await beginUpload(t, `/events/${route}topic=flood`);
    const [refusal] = await answered;
    isRefused(t, refusal, 429, 'OVERLOADED', /slow down/, route);
    t.match(refusal.head, /retry-after: 1\r/);
  }
  const chunked = await rawConnection(t, server.port);
  const [refusal] = await chunked.send(
    requestBytes('POST', '/events/publish-batch?topic=flood', `ffffff\r\n${NOT_JSON}`, {
      'Transfer-Encoding': 'chunked',
    }),
  );
  isRefused(t, refusal, 429, 'OVERLOADED', /slow down/, 'a chunked body, before its end');
  const { ask } = await meshSocket(t, api);
  t.has(await ask({ type: 'publish', topic: 'flood' }, [NOT_JSON]), { code: 'OVERLOADED' });

  admitted.push(
    api.publish('flood', event(1)),
    api.publish('flood', padded(100_000)),
    api.publish('neighbour', largeBatch()),
    operator.publish('flood', largeBatch(), { tenant: 'other' }),
  );
  await untilReserved(4);
  release();
  await t.resolves(Promise.all(admitted));
  await untilIdle();
  t.equal(await metric('overload_refusals_total{tenant="default",limit="pendingPublishBytes"}'), 6);
  t.hasStrict(
    logs.filter(({ msg }) => msg.includes('pendingPublishBytes')).map(({ target }) => target),
    ['flood'],
  );
});

t.test('a batch gets in while smaller publishes have all the room that they can get', async (t) => {
  const release = disk.hold();
  t.teardown(release);
  const smaller = range(8).map(() =>
    api.request('POST', '/events/publish?topic=busy', padded(500_000)),
  );
  t.has(await Promise.race(smaller), { status: 429 });
  const before = await reserved();
  const batch = api.publish('busy', range(4).flatMap(largeBatch));
  await eventually(async () => (await reserved()) > before + 2 * LARGE_BYTES);
  release();
  t.has(await batch, { count: 8 });
  await Promise.all(smaller);
  await untilIdle();
});

t.test('stalled uploads give up their room to those who need it', async (t) => {
  const path = '/events/publish-batch?topic=stalled';
  const stalled = await Promise.all(range(2).map(() => beginUpload(t, path)));
  await untilReserved(2);
  await eventually(async () => (await api.request('POST', path, largeBatch())).status === 202);
  const [refusal] = await Promise.any(stalled.map(({ answered }) => answered));
  isRefused(t, refusal, 429, 'OVERLOADED', /too slowly/);
  for (const { connection } of stalled) connection.socket.destroy();
  await Promise.allSettled(stalled.map(({ answered }) => answered));
  await untilIdle();
});

t.test("slow senders that try again do not end each other's uploads", async (t) => {
  let nowMs = 0;
  const admission = new Admission({
    clock: { now: () => nowMs },
    limits: { ...limits, bodyBytes: LARGE_BYTES },
    meter: { count() {} },
    logger: { warn() {} },
  });
  const uploads = new Map();
  let finished = 0;
  function begin(sender) {
    const reservation = admission.admit('default', 'slow', LARGE_BYTES);
    const end = () => (uploads.delete(sender), upload.end(), reservation.release());
    const upload = admission.watchUpload(reservation, end);
    uploads.set(sender, { upload, end, bytes: 0 });
  }
  // Each needs twelve steps for its body, and is never silent. There is room for two.
  for (; nowMs < 40_000; nowMs += 900) {
    for (const sender of range(4).filter((each) => !uploads.has(each))) {
      try {
        begin(sender);
      } catch (error) {
        if (error.code !== 'OVERLOADED') throw error;
      }
    }
    for (const each of uploads.values()) {
      each.upload.progress(LARGE_BYTES / 12);
      if ((each.bytes += LARGE_BYTES / 12) < LARGE_BYTES) continue;
      each.end();
      finished += 1;
    }
  }
  t.ok(finished >= 3, `${finished} finished`);
});

t.test(
  'a request that needs no credential takes no share, whatever body it announces',
  async (t) => {
    const { socket } = await rawConnection(t, server.port);
    socket.write(requestBytes('HEAD', '/healthz', NOT_JSON).subarray(0, -LARGE_BYTES));
    const [answer] = await once(socket, 'data');
    t.match(answer, /^HTTP\/1.1 200/);
    t.equal(await reserved(), 0);
  },
);

t.test('a batch of many events is checked whole, and stored in parts and in order', async (t) => {
  const COUNT = 20_000;
  const events = range(COUNT).map((id) => JSON.stringify(event(id)));
  const { ask } = await meshSocket(t, api);
  const publish = (texts, more) => ask({ type: 'publish', topic: 'many', ...more }, texts);
  t.hasStrict(await Promise.all([publish([...events, '{}']), publish([event('behind')])]), [
    { code: 'INVALID_EVENT', index: COUNT },
    { code: 'EARLIER_PUBLISH_FAILED' },
  ]);

  // Parsed, the two take more than the limit, so one has to wait for the other.
  writes.clear();
  const [batch, behind, local] = await Promise.all([
    publish(events, { resume: true }),
    publish([event('behind')]),
    api.ok('POST', '/events/publish-batch?topic=local&durability=local', events.join('\n')),
  ]);
  t.equal(batch.offsets.join(), range(COUNT).join());
  t.strictSame(behind.offsets, [COUNT]);
  t.has(local, { count: COUNT });
  const textBytes = events.join('').length;
  t.ok(Math.max(...writes) < textBytes, 'no write has all of it');
  await eventually(async () => (await api.admin('GET', '/topics/local')).events === COUNT);
  await untilIdle();
});

t.test("EventMesh's batches are decoded in parts, each event to its topic", async (t) => {
  const topicOf = (index) =>
    index % 2 === 0 ? { subject: 'even' } : index > 1 && { subject: 'odd' };
  const events = range(400).map((index) => protoEvent({ ...topicOf(index) }, 'x'.repeat(100)));
  t.equal(codeOf(await grpcClient(t, server, 'A').call('batchPublish', { events })), 0);
  const messageItem = range(400).map(() => ({ content: 'x'.repeat(100) }));
  const answer = await grpcClient(t, server, 'B').call('batchPublish', {
    topic: 'odd',
    messageItem,
  });
  t.has(answer, { respCode: '0' });
  t.has(await api.admin('GET', '/topics/even'), { events: 201 }, "the first's is the default");
  t.has(await api.admin('GET', '/topics/odd'), { events: 599 });
  await untilIdle();
});

t.test("a large body without a topic takes its caller's share of that route", async (t) => {
  for (const path of ['/mcp', '/events/ack', '/eventmesh/publish']) {
    const uploads = await Promise.all(range(3).map(() => beginUpload(t, path)));
    const [refusal] = await Promise.any(uploads.map(({ answered }) => answered));
    isRefused(t, refusal, 429, 'OVERLOADED', /slow/, path);
    for (const { connection } of uploads) connection.socket.destroy();
    await Promise.allSettled(uploads.map(({ answered }) => answered));
    await untilIdle();
  }
});
