import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual, promisify } from 'node:util';
import zlib from 'node:zlib';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { RocketMqCluster } from '../../dist/src/storage/rocketmq/cluster.js';
import { REQUEST } from '../../dist/src/storage/rocketmq/codes.js';
import { openRocketMq } from '../../dist/src/storage/rocketmq/index.js';
import { hasMaven, NO_MAVEN } from '../../scripts/servers/maven.js';
import { startRocketMq, VERSIONS } from '../../scripts/servers/rocketmq.js';
import { send, startAgent, wait } from '../agents/support.js';
import { Load } from '../chaos/load.js';
import { assertPromisesKept } from '../chaos/verdict.js';
import { brokerContract } from '../contracts/broker.js';
import { bytes } from '../contracts/support.js';
import { event } from '../support/api.js';
import { scratchFolder } from '../support/folders.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { rocketMqConnector } from './connector-rocketmq.js';

if (!hasMaven() && !process.env.CI) {
  t.plan(0, NO_MAVEN);
  process.exit();
}

const OUTSIDER = fileURLToPath(new URL('RocketMqOutsider.java', import.meta.url));
const LONG_TEXT = ['a'.repeat(1000), ...range(3000).map((n) => `${n * n} squared `)].join('');

const fresh = (name) => `${name}-${randomUUID().slice(0, 8)}`;
const on = ({ settings }, changes) => ({
  storage: { type: 'rocketmq', rocketmq: { ...settings, ...changes } },
});

async function open(t, { settings }) {
  const broker = await openRocketMq({ ...settings, group: 'contract' });
  t.teardown(() => broker.close());
  return broker;
}

/** A broker of version 5 listens for some seconds before it tells the name server. */
async function registered({ settings, brokers }) {
  const cluster = new RocketMqCluster(settings);
  const areAllKnown = async () => (await cluster.brokers()).length === brokers.length;
  await eventually(areAllKnown, 'the brokers', 60_000).finally(() => cluster.close());
}

/** As RocketMQ's own tools do it, on one broker and with one queue. */
async function createOutside({ settings }, topic, attributes = '') {
  const cluster = new RocketMqCluster(settings);
  const queues = { readQueueNums: 1, writeQueueNums: 1, perm: 6, topicFilterType: 'SINGLE_TAG' };
  const fields = { topic, defaultTopic: topic, ...queues, order: false, attributes };
  await cluster.toBroker('broker-0', { code: REQUEST.createTopic, fields });
  cluster.close();
}

async function runOutsider({ settings, java }, compression, topics) {
  const { nameServers, accessKey, secretKey } = settings;
  const { stdout } = await promisify(execFile)(
    'java',
    [
      ...[...java, `-Drocketmq.message.compressType=${compression}`, OUTSIDER],
      ...[nameServers[0], accessKey, secretKey, ...topics],
    ],
    { timeout: 60_000 },
  );
  return stdout.split('\n').filter((line) => line.startsWith('read '));
}

async function keepsAnyRecord(t, rocketmq) {
  const broker = await open(t, rocketmq);
  const place = { topic: await broker.openTopic('default', fresh('awkward'), 1), partition: 0 };
  const { writer, recordBytesMax } = await broker.claim(place);
  const plain = { key: null, value: bytes('v'), headers: [] };
  const records = [
    ...['a\u0001b\u0002c', '', 'k'.repeat(40_000)].map((key) => ({ key: bytes(key) })),
    { key: Buffer.from([0xff, 0]) },
    ...['DELAY', 'KEYS', 'a\u0002', ''].map((name) => ({ headers: [[name, bytes('3')]] })),
    { headers: ['1', '2'].map((text) => ['twice', bytes(text)]) },
    { headers: [['none', null]] },
    ...[null, bytes(''), Buffer.alloc(recordBytesMax)].map((value) => ({ value })),
  ].map((fields) => ({ ...plain, ...fields }));
  const timed = records.map((record) => ({ ...record, timeMs: Date.now() }));
  await broker.append(place, writer, timed);
  t.equal((await broker.extent(place)).endOffset, records.length);
  const page = await broker.read(place, 0, 2 * recordBytesMax);
  t.ok(
    isDeepStrictEqual(
      page.records.map(({ key, value, headers }) => ({ key, value, headers })),
      records,
    ),
  );
}

async function servesAMesh(t, rocketmq) {
  const before = await startMesh(t, on(rocketmq));
  const topics = [fresh('orders'), fresh('payments/eu')];
  const [receipt] = await Promise.all(
    topics.map(async (topic) => {
      const { api } = before;
      await api.subscribe(topic, topic);
      const receipt = await api.publish(topic, event('once'));
      t.strictSame(await api.publish(topic, event('once')), { ...receipt, duplicate: true });
      const batch = range(200).map((n) => event(n, { partitionkey: `k ${n % 7}` }));
      await api.publish(topic, batch);
      const received = (await api.receive(topic, 201)).map(({ event }) => event);
      const inKeyOrder = (events) =>
        events.toSorted((a, b) => (a.partitionkey ?? '').localeCompare(b.partitionkey ?? ''));
      t.strictSame(inKeyOrder(received), inKeyOrder([event('once'), ...batch]));
      return receipt;
    }),
  );
  const [topic] = topics;
  await t.rejects(before.api.admin('PUT', `/topics/${topic}`, { retentionMs: 1 }), { status: 501 });
  await before.api.publish(topic, event('dead'));
  const doomed = await before.api.receive(topic, 1, { ack: false });
  await before.api.nack(doomed, { deadLetter: true, reason: 'no' });
  await before.api.publish(topic, event('unread'));
  await before.server.close();

  const { api } = await startMesh(t, { ...on(rocketmq), data: before.data });
  t.strictSame(await api.publish(topic, event('once')), { ...receipt, duplicate: true });
  const next = async () => (await api.receive(topic, 1)).map(({ event }) => event);
  t.strictSame(await next(), [event('unread')]);
  const letter = await eventually(
    async () => (await api.admin('GET', `/dead-letters?topic=${topic}`)).entries[0],
  );
  t.has(letter, { reason: 'no', event: { id: 'dead' } });
  await api.admin('POST', `/dead-letters/replay?topic=${topic}`, {});
  t.strictSame(await next(), [event('dead')]);

  const query = `topic=${fresh('parent')}&lite=l`;
  await api.ok('POST', `/events/lite/publish?${query}`, event(1));
  t.strictSame(await api.ok('GET', `/events/lite/poll?${query}`), [event(1)]);
  const agent = fresh('agent');
  await startAgent(t, api, agent, ({ text }) => text.toUpperCase());
  t.has(await wait(api, await send(api, agent, 'hi')), { state: 'COMPLETED', output: 'HI' });
}

async function sharesTopics(t, rocketmq, compression, attributes) {
  const { api } = await startMesh(t, on(rocketmq));
  const topics = attributes.map(() => fresh('theirs'));
  const ours = event('ours', { partitionkey: 'k' });
  const streams = [];
  for (const [index, topic] of topics.entries()) {
    await createOutside(rocketmq, topic, attributes[index]);
    await api.publish(topic, ours);
    t.has(await api.admin('GET', `/topics/${topic}`), {
      partitions: 1,
      broker: { attached: true },
    });
    const tail = await api.sse(`/events/tail?topic=${topic}&from=earliest`);
    t.teardown(tail.close);
    await eventually(() => tail.messages.length === 1);
    streams.push(tail.messages);
  }
  t.strictSame(
    await runOutsider(rocketmq, compression, topics),
    topics.map(() => `read k ${JSON.stringify(ours)}`),
  );

  for (const messages of streams) {
    await eventually(() => messages.length === 5);
    const events = messages.slice(1).map(({ data }) => JSON.parse(data));
    const [tagged, , , long] = events.map(({ kafkaheaders }) =>
      Object.fromEntries(
        JSON.parse(kafkaheaders).map(([name, text]) => [name, String(Buffer.from(text, 'base64'))]),
      ),
    );
    const texts = events.map(({ data_base64 }) => atob(data_base64));
    t.strictSame(texts.slice(0, 3), ['plain', 'first', 'second']);
    t.equal(events[0].partitionkey, 'order-1 order-2');
    t.has(tagged, { TAGS: 'paid', Colour: 'réd' });
    if (compression === 'ZSTD' && !zlib.zstdDecompressSync)
      t.equal(long['content-encoding'], 'zstd');
    else t.ok(texts[3] === LONG_TEXT, `${compression} is undone`);
  }
  await api.admin('DELETE', `/topics/${topics[0]}`);
  const broker = await open(t, rocketmq);
  const topic = await broker.openTopic('default', topics[0], 4);
  t.equal((await broker.extent({ topic, partition: 0 })).endOffset, 5, 'it stays in RocketMQ');
  const { records } = await broker.read({ topic, partition: 0 }, 3, 1);
  t.match(records, [{ offset: 3, value: bytes('second') }], 'a read may start within a batch');
}

async function keepsItsPartitions(t, rocketmq) {
  const broker = await open(t, rocketmq);
  const topic = await broker.openTopic('default', fresh('spread'), 3);
  const write = async (client, partition) => {
    const { writer } = await client.claim({ topic, partition });
    const record = { timeMs: Date.now(), key: null, value: bytes('v'), headers: [] };
    return (await client.append({ topic, partition }, writer, [record])).offsets;
  };
  for (const partition of range(3)) t.strictSame(await write(broker, partition), [0]);
  await rocketmq.brokers[0].stop();
  const newcomer = await open(t, rocketmq);
  await t.rejects(write(newcomer, 0), { code: 'UNAVAILABLE' });
  t.strictSame(await write(newcomer, 2), [1]);
}

async function outlivesItsBroker(t, rocketmq) {
  const { api } = await startMesh(t, on(rocketmq));
  const load = await Load.start(t, [api.url]);
  await eventually(() => load.history.receipts.length > 500);
  load.noteFault('rocketmq');
  await rocketmq.brokers[0].stop();
  await eventually(() =>
    load.history.refusals.some(({ cause }) => /publish.*: 503 .*RocketMQ/.test(cause)),
  );
  await rocketmq.brokers[0].start();
  await registered(rocketmq);
  await load.progress();
  await assertPromisesKept(t, load);
}

for (const [major, version] of Object.entries(VERSIONS)) {
  t.test(`RocketMQ ${version}`, async (t) => {
    const isOld = major === '4';
    const rocketmq = await startRocketMq(scratchFolder(), major, isOld ? 2 : 1);
    t.teardown(rocketmq.stop);
    await registered(rocketmq);

    t.test('the contract of a broker', async (t) => brokerContract(t, (t) => open(t, rocketmq)));
    t.test('what no property can hold comes back too', (t) => keepsAnyRecord(t, rocketmq));
    t.test('a whole mesh runs on it, and restarts', (t) => servesAMesh(t, rocketmq));
    for (const compression of isOld ? ['ZLIB'] : ['LZ4', 'ZSTD']) {
      const attributes = compression === 'LZ4' ? ['+queue.type=BatchCQ', ''] : [''];
      t.test(`its Java client reads us, and is read over SSE, with ${compression}`, (t) =>
        sharesTopics(t, rocketmq, compression, attributes),
      );
    }
    t.test('wrong keys are said at the start', async (t) => {
      await t.rejects(startMesh(t, on(rocketmq, { secretKey: 'mistaken' })), {
        code: 'CANNOT_JOIN',
        message: /^RocketMQ could not be reached: .*signature/i,
      });
    });
    t.test('a broker is killed under load: publishes get 503, and then all goes on', (t) =>
      outlivesItsBroker(t, rocketmq),
    );
    if (isOld)
      rocketMqConnector(t, rocketmq, async () => {
        await rocketmq.brokers[0].start();
        await registered(rocketmq);
      });
    if (isOld)
      t.test('a broker that is down shifts no partition', (t) => keepsItsPartitions(t, rocketmq));
  });
}
