import { delimiter } from 'node:path';
import { connect } from 'amqplib';
import t from 'tap';
import { readQueue } from '../../dist/src/connectors/plugins/rabbitmq/source.js';
import { range } from '../../dist/src/lib/collections.js';
import { RABBITMQ_FOLDER, startRabbitMq } from '../../scripts/servers/rabbitmq.js';
import { connectorContract } from '../contracts/connector.js';
import { ConnectorRig } from '../contracts/connector-rig.js';
import { controlledDisk } from '../ingress/support.js';
import { scratchFolder } from '../support/folders.js';
import { eventually } from '../support/wait.js';
import { EXACT, EXACT_EVENT, Stage, TRACE_ID, TRACEPARENT } from './connector-brokers.js';
import { startRelay } from './relay.js';
import { requireProgram } from './support.js';

const MESSAGE_BYTES_MAX = 100_000;

process.env.PATH = [RABBITMQ_FOLDER, process.env.PATH].join(delimiter);
const server = await startRabbitMq(requireProgram(t, 'rabbitmq-server'), scratchFolder(), {
  max_message_size: MESSAGE_BYTES_MAX,
});
const { port, username, password } = server;
const connection = await connect(
  { hostname: '127.0.0.1', port, username, password },
  { noDelay: true },
);
const channel = await connection.createConfirmChannel();
t.teardown(async () => {
  await connection.close();
  await server.stop();
});

const at = (port) => ({ url: `amqp://${username}@127.0.0.1:${port}`, password });
const on = (settings) => ({ ...at(port), ...settings });

/** Each message is `[body, options]`. */
function send(queue, messages) {
  for (const [body, options] of messages) channel.sendToQueue(queue, Buffer.from(body), options);
  return channel.waitForConfirms();
}

/** A list that grows with the queue's messages. */
async function drain(queue, options) {
  const messages = [];
  await channel.assertQueue(queue, options);
  await channel.consume(queue, (message) => messages.push(message), { noAck: true });
  return messages;
}

connectorContract(t, {
  className: 'rabbitmq',
  async source(t) {
    const relay = await startRelay(t, port);
    // This kind counts deliveries in a header, which must not make a repeat look new.
    await channel.assertQueue('in', { arguments: { 'x-queue-type': 'quorum' } });
    return {
      config: { ...at(relay.port), queue: 'in' },
      outage: relay.outage,
      secret: { setting: 'password' },
      put: (items) =>
        send(
          'in',
          items.map((item) => [JSON.stringify(item), { messageId: `m-${item.n}` }]),
        ),
    };
  },
  async sink(t) {
    const relay = await startRelay(t, port);
    const messages = await drain('out');
    return {
      config: { ...at(relay.port), routingKey: 'out' },
      outage: relay.outage,
      secret: { setting: 'password' },
      read: () => messages.map(({ content }) => JSON.parse(content).data),
      refused: { data: 'x'.repeat(MESSAGE_BYTES_MAX) },
    };
  },
});

t.test('sources', async (t) => {
  for (const queue of ['shapes', 'equal', 'doomed']) await channel.assertQueue(queue);
  const headers = { colour: 'réd', traceparent: TRACEPARENT };
  await send('shapes', [
    [
      EXACT,
      { messageId: 'json', type: 'order', timestamp: 1_700_000_000, correlationId: 'c', headers },
    ],
    ['123', { messageId: 'opaque', contentType: 'application/avro', timestamp: Date.now() }],
    ['{oops', { messageId: 'text', contentType: 'application/json' }],
    [EXACT_EVENT],
    ['{"specversion":"1.0"}'],
  ]);
  await send(
    'equal',
    range(600).map(() => ['same']),
  );
  const stage = await Stage.open(t, 'rabbitmq', {
    shapes: ['source', on({ queue: 'shapes' })],
    equal: ['source', on({ queue: 'equal', prefetch: 7 })],
    doomed: ['source', on({ queue: 'doomed' })],
    host: ['source', on({ queue: 'shapes', url: `${at(port).url}/elsewhere` })],
  });

  const shapes = Object.fromEntries(
    (await stage.events('shapes', 4)).map((event) => [event.id, event]),
  );
  t.has(shapes.json, {
    ...{ type: 'order', subject: 'shapes', time: '2023-11-14T22:13:20.000Z', correlationid: 'c' },
    ...{ traceparent: TRACEPARENT, amqpheaders: JSON.stringify(headers) },
  });
  t.match(shapes.json.raw, EXACT);
  t.has(shapes.opaque, {
    datacontenttype: 'application/avro',
    data_base64: btoa('123'),
    time: undefined,
  });
  t.has(shapes.text, { type: 'rabbitmq.record', datacontenttype: 'text/plain', data: '{oops' });
  t.equal(shapes.x.raw, EXACT_EVENT);
  t.match(await stage.faults('shapes', 1), [/is required/]);

  await stage.worker.running('doomed');
  await channel.deleteQueue('doomed');
  await stage.failure('doomed', /config\.queue: .*NOT.FOUND/);
  await stage.failure('host', /config\.url: its virtual host/);

  await stage.events('equal', 600);
  await send(
    'equal',
    range(3000).map(() => ['same']),
  );
  await stage.events('equal', 700);
  await stage.whileStopped(async () => {
    t.equal(
      (await channel.checkQueue('shapes')).messageCount,
      0,
      'all are acked, also the one set aside',
    );
    t.ok((await channel.checkQueue('equal')).messageCount > 0, 'it is stopped in mid-stream');
    await send('equal', [['last']]);
    stage.definitions[1].config.prefetch = 1000;
  });
  const equal = await stage.events('equal', 3601);
  t.equal(
    equal.findIndex(({ data }) => data === 'last'),
    3600,
    'equal messages stay apart, and a stop in order repeats none',
  );
});

t.test('only what is confirmed leaves its queue', async (t) => {
  await channel.assertQueue('held');
  const context = { id: 'held', signal: new AbortController().signal, checkMesh() {} };
  const batches = [];
  await send('held', [['confirmed']]);
  for await (const batch of readQueue(on({ queue: 'held', prefetch: 10 }), context)) {
    if (batch.records.length === 0) continue;
    batches.push(batch);
    if (batches.length === 2) break;
    await batch.confirm([]);
    await send('held', [['only read']]);
  }
  await t.resolves(batches[1].confirm([]), 'a late confirm is harmless');
  t.equal(String((await eventually(() => channel.get('held'))).content), 'only read');
});

t.test('a 64-bit integer in a header keeps its digits', async (t) => {
  await channel.assertQueue('digits');
  const long = (value) => ({ '!': 'int64', value });
  const base = 637831257272814404n;
  const headersOf = (n) => ({
    a: long(base + n),
    b: [long(base + n + 1n), { c: long(-base) }],
    d: { '!': 'double', value: 1e300 },
    e: Buffer.from([1]),
  });
  // Frames then end anywhere in the socket's chunks.
  const messages = range(300).map((n) => ['x'.repeat(n * 211), { headers: headersOf(BigInt(n)) }]);
  await send('digits', messages);
  const context = { id: 'digits', signal: new AbortController().signal, checkMesh() {} };
  const texts = [];
  for await (const batch of readQueue(on({ queue: 'digits', prefetch: 100 }), context)) {
    texts.push(...batch.records.map(({ extensions }) => extensions.amqpheaders));
    await batch.confirm([]);
    if (texts.length === messages.length) break;
  }
  const textOf = (n) =>
    `{"a":${base + n},"b":[${base + n + 1n},{"c":${-base}}],"d":1e+300,"e":{"type":"Buffer","data":[1]}}`;
  t.strictSame(texts, range(300).map(BigInt).map(textOf));
});

t.test('a delivery limit discards nothing while the mesh refuses', async (t) => {
  const disk = controlledDisk();
  let isForbidden = false;
  const filter = { check: (_, { events }) => (events && isForbidden ? 'not now' : undefined) };
  const rig = await ConnectorRig.start(
    t,
    { storage: { minFreeBytes: 1000 } },
    { wrapStorage: disk.wrapStorage, filters: [filter] },
  );
  const relay = await startRelay(t, port);
  const strict = { 'x-queue-type': 'quorum', 'x-delivery-limit': 2 };
  await channel.assertQueue('strict', { arguments: strict });
  const config = { ...at(relay.port), queue: 'strict' };
  const definition = { id: 'strict', className: 'rabbitmq', topic: 'strict', config };
  const start = () => rig.startWorker([definition], { maxBackoffMs: 50 });
  const events = await rig.observe('strict');
  let worker = await start();
  let count = 0;
  const put = (more) => {
    const ids = range(more).map(() => String(count++));
    return send(
      'strict',
      ids.map((messageId) => [messageId, { messageId }]),
    );
  };
  const refused = async (pattern, times) => {
    const { failures } = await worker.status('strict', (now) => pattern.test(now.lastError));
    return worker.status('strict', (now) => now.failures >= failures + times);
  };
  const caughtUp = async (what) => {
    await worker.until(() => events.at(-1)?.data === count - 1, 'the last message');
    t.equal(events.map(({ data }) => data).join(), range(count).join(), what);
    await worker.running('strict');
  };
  const fillDisk = async () => {
    disk.freeBytes = 0;
    const event = { source: 'test', type: 'test' };
    await eventually(() => rig.client.publish('other', event).then(() => false, Boolean));
  };

  await put(10);
  await caughtUp('at first');

  await fillDisk();
  await put(1000);
  t.match(await refused(/minFreeBytes/, 25), { state: 'retrying' });
  disk.freeBytes = Infinity;
  await caughtUp('after 507s, each once and in order');

  await fillDisk();
  await put(300);
  for (const signal of ['SIGKILL', 'SIGTERM', 'SIGKILL', 'SIGTERM']) {
    await refused(/minFreeBytes/, 1);
    await worker.kill(signal);
    worker = await start();
  }
  disk.freeBytes = Infinity;
  await caughtUp('after restarts on a full disk');

  // The worker cannot foresee this refusal. A consumer time-out ends the channel as a cut does.
  isForbidden = true;
  await put(300);
  for (let cuts = 0; cuts < 4; cuts++) {
    await refused(/not now/, 5);
    relay.outage.begin();
    relay.outage.end();
  }
  isForbidden = false;
  await caughtUp('after lost connections');
});

t.test('sinks', async (t) => {
  await channel.assertExchange('fan', 'fanout');
  const tiny = { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } };
  await channel.assertQueue('full', tiny);
  await send('full', [['filler']]);
  const stage = await Stage.open(t, 'rabbitmq', {
    unbound: ['sink', on({ exchange: 'fan' })],
    missing: ['sink', on({ exchange: 'missing' })],
    full: ['sink', on({ routingKey: 'full' })],
  });
  const longId = EXACT_EVENT.replace('"x"', `"${'é'.repeat(200)}"`);
  for (const id of ['unbound', 'missing', 'full']) {
    await stage.worker.running(id);
    await stage.publish(id, id === 'full' ? longId : EXACT_EVENT);
  }
  await stage.failure('missing', /config\.exchange: .*NOT.FOUND/);

  await stage.failure('unbound', /config\.routingKey: they lead to no queue/);
  const bound = await drain('bound');
  await channel.bindQueue('bound', 'fan', '');
  const { content, properties } = await stage.worker.until(() => bound[0]);
  t.equal(String(content), EXACT_EVENT, 'what had no route comes once it has one');
  t.match(properties, {
    ...{ deliveryMode: 2, messageId: 'x', type: 't', contentType: 'application/cloudevents+json' },
    headers: { traceparent: TRACE_ID },
  });

  await stage.failure('full', /nacked/);
  const full = await drain('full', tiny);
  t.equal(
    String((await stage.worker.until(() => full[1])).content),
    longId,
    'a full queue is an outage',
  );
});
