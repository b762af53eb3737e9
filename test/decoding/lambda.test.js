import t from 'tap';
import { CASES } from '../framing/support.js';
import { startMesh } from '../support/mesh.js';

const PATH = '/events/kafka?topic=t';
const TRACEPARENT = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';

const record = (offset, fields) => ({
  topic: 'orders',
  partition: 3,
  offset,
  timestamp: 1_700_000_000_001,
  key: btoa('k'),
  value: btoa('v'),
  ...fields,
});
const lambda = (records, fields) => ({
  eventSource: 'SelfManagedKafka',
  bootstrapServers: 'b:9092,a:9092',
  records: { 'orders-3': records },
  ...fields,
});

t.test('each record becomes an event that loses nothing, and a retry is stored once', async (t) => {
  const { api } = await startMesh(t, { runtime: { topicDefaults: { partitions: 1 } } });
  await api.subscribe('c', 't');
  const headers = [
    { 'é\u0080': [-1, 0] },
    { none: null },
    { traceparent: [...Buffer.from(TRACEPARENT)] },
  ];
  const records = [
    record(2 ** 40),
    record(1, { key: 'AAAAAAE=', value: null, headers, timestamp: -1 }),
    record(2, { key: null, value: '' }),
  ];
  t.strictSame(await api.ok('POST', PATH, lambda(records)), {
    status: 'accepted',
    count: 3,
    duplicates: 0,
  });
  const retry = lambda([...records.slice(1), record(3)], { bootstrapServers: 'a:9092,b:9092' });
  t.match(await api.ok('POST', PATH, retry), { count: 3, duplicates: 2 });

  const common = {
    specversion: '1.0',
    source: 'kafka://a:9092',
    type: 'kafka.record',
    subject: 'orders',
    kafkapartition: 3,
  };
  const time = '2023-11-14T22:13:20.001Z';
  const at = (offset) => ({ ...common, id: `orders:3:${offset}`, kafkaoffset: String(offset) });
  t.strictSame(
    (await api.receive('c', 4)).map(({ event }) => event),
    [
      { ...at(2 ** 40), time, partitionkey: 'k', data_base64: btoa('v') },
      {
        ...at(1),
        partitionkey: 'AAAAAAE=',
        kafkakeyencoding: 'base64',
        kafkaheaders: `[["\\u00e9\\u0080","/wA="],["none",null],["traceparent","${btoa(TRACEPARENT)}"]]`,
        traceparent: TRACEPARENT,
      },
      { ...at(2), time, data_base64: '' },
      { ...at(3), time, partitionkey: 'k', data_base64: btoa('v') },
    ],
  );
});

t.test('a bad event is refused whole, with the place of the fault', async (t) => {
  const { api } = await startMesh(t, { runtime: { limits: { eventBytes: 1000 } } });
  for (const [body, status, error] of [
    [{}, 400, /missing field 'records'/],
    [lambda([record(0), record(1, { value: 'v' })]), 400, /records.orders-3\[1\].value.*Base64/],
    [lambda([record(undefined)]), 400, /\[0\].offset/],
    [lambda([record(0), record(1, { value: btoa('v'.repeat(900)) })]), 413, /index 1/],
    [lambda([record(0, { headers: [{ h: [1, 256] }] })]), 400, /headers\[0\].h.*list of bytes/],
    [lambda(Array(200_000).fill({})), 400, /missing field 'records.orders-3\[0\].topic'/],
    [lambda(Array(500_000).fill({})), 413, /more than 500000 JSON values/],
  ]) {
    t.match(await api.request('POST', PATH, body), { status, body: { error } });
  }
  t.strictSame(await api.admin('GET', '/topics'), []);
  t.match(await api.ok('POST', PATH, lambda([])), { count: 0 });
});

t.test('a small request cannot make any amount of events', async (t) => {
  const { api } = await startMesh(t, { runtime: { limits: { bodyBytes: 2 ** 20 } } });
  const body = lambda(Array(50).fill(record(0)), { eventSourceArn: 'a'.repeat(100_000) });
  t.match(await api.request('POST', PATH, body), {
    status: 413,
    body: { code: 'BODY_TOO_LARGE', error: /over 4194304 bytes of events/ },
  });
});

t.test("a topic's framing reads the values of Lambda's events as the library does", async (t) => {
  const { api } = await startMesh(t, { runtime: { topicDefaults: { partitions: 1 } } });
  const usable = CASES.filter(
    ({ mode, name, config, expect }) =>
      mode === 'lambda' &&
      !config?.value?.requiredKeys &&
      expect.records?.some(({ value }) => !value.error) &&
      !/base64/.test(name) &&
      (!/^(avro|protobuf)$/.test(config?.value?.type) || config.value.schema),
  );
  const modes = new Set();
  for (const [index, { name, config, schemas = [], event, expect }] of usable.entries()) {
    const { type: mode = 'text', ...rest } = config?.value ?? {};
    const topic = `t${index}`;
    const registered = [];
    for (const schema of schemas.filter(({ registry }) => !registry || registry === rest.registry))
      registered.push(
        await api.admin('POST', '/schemas', {
          ...schema,
          status: undefined,
          registry: undefined,
          id: schema.id ?? 1000 + registered.length,
        }),
      );
    await api.admin('PUT', `/topics/${topic}`, { framing: { mode, ...rest, registry: undefined } });
    await api.subscribe(topic, topic);
    await api.ok('POST', `/events/kafka?topic=${topic}`, event);
    const readable = expect.records.filter(({ value }) => !value.error);
    t.strictSame(
      (await api.receive(topic, readable.length)).map(({ event }) => event.data ?? null),
      readable.map(({ value }) => value.value ?? null),
      name,
    );
    for (const { id } of registered) await api.admin('DELETE', `/schemas/${id}`);
    modes.add(mode);
  }
  t.strictSame([...modes].sort(), [
    'avro',
    'confluent',
    'confluent-header',
    'glue',
    'json',
    'protobuf',
    'text',
  ]);
});
