import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { startEndpoint } from '../delivery/webhook/endpoint.js';
import { bytesOf, caseNamed, CASES } from '../framing/support.js';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import {
  AVRO,
  cutShort,
  dataOf,
  framed,
  ORDER,
  order,
  orderEvent,
  startWithOrders,
} from './support.js';

const deadLettersOf = (api, count) =>
  eventually(async () => {
    const { entries } = await api.admin('GET', '/dead-letters?topic=orders');
    return entries.length >= count && entries;
  });

t.test('every way out gives the JSON, and the bytes to those who ask', async (t) => {
  const endpoint = await startEndpoint(t);
  const { api } = await startWithOrders(
    t,
    {},
    { security: { gate: { egressAllow: ['127.0.0.1'] } } },
  );
  for (const client of ['poll', 'sse', 'socket']) await api.subscribe(client, 'orders');
  await api.subscribe('bytes', 'orders', { decode: false });
  await api.subscribe('hook', 'orders', { webhook: { url: endpoint.url } });
  const sent = orderEvent(7, { datacontenttype: 'application/avro', big: '9007199254740993' });
  await api.publish('orders', sent);

  const expected = event(7, {
    big: sent.big,
    datacontenttype: 'application/json',
    dataschema: 'urn:actormesh:schema:mesh:id:1',
    data: order(7),
  });
  const first = async (opening, parse) => {
    const opened = await opening;
    t.teardown(() => opened.close());
    return parse(await eventually(() => opened.messages[0]));
  };
  const tail = (query) =>
    first(api.sse(`/events/tail?topic=orders&from=earliest${query}`), ({ data }) =>
      JSON.parse(data),
    );
  t.strictSame((await api.receive('poll', 1))[0].event, expected);
  t.strictSame(
    await first(api.sse('/events/stream?clientId=sse'), ({ data }) => JSON.parse(data).event),
    expected,
  );
  t.strictSame(
    await first(api.socket('/events/stream?clientId=socket'), (text) => JSON.parse(text).event),
    expected,
  );
  t.strictSame(JSON.parse((await endpoint.received(1))[0].body), expected);
  t.strictSame(await tail(''), expected);
  t.strictSame((await api.receive('bytes', 1))[0].event, sent);
  t.strictSame(await tail('&decode=false'), sent);
});

t.test('each mode and format is read with schemas that are registered in the mesh', async (t) => {
  const { api } = await startMesh(t);
  const samples = new Map(
    CASES.filter(
      ({ payloadBase64, expect, field, registry, options }) =>
        payloadBase64 && expect.value && !field && !registry && !options,
    )
      .sort((a, b) => a.schemas.length - b.schemas.length)
      .map((each) => [`${each.mode}-${each.format}`, each]),
  );
  t.equal(samples.size, 9);
  for (const [topic, { mode, format, schemas, headers = [], payloadBase64, expect }] of samples) {
    const ids = [];
    const waiting = schemas.map((schema) => ({ ...schema, status: undefined }));
    // A schema is refused until those that it refers to are there.
    for (const schema of waiting) {
      const answer = await api.admin('POST', '/schemas', schema).catch((error) => error);
      if (answer.code === 'SCHEMA_NOT_FOUND') waiting.push(schema);
      else ids.push(answer.id);
    }
    await api.admin('PUT', `/topics/${topic}`, { framing: { mode, format } });
    await api.subscribe(topic, topic);
    await api.ok('POST', `/events/publish?topic=${topic}`, bytesOf(payloadBase64), {
      headers: {
        ...{ 'ce-specversion': '1.0', 'ce-id': '1', 'ce-source': 's', 'ce-type': 't' },
        'ce-kafkaheaders': JSON.stringify(
          headers.map(({ key, valueBase64 }) => [key, valueBase64]),
        ),
      },
    });
    t.strictSame(dataOf(await api.receive(topic, 1)), [expect.value], topic);
    for (const id of ids) await api.admin('DELETE', `/schemas/${id}`);
  }
});

t.test('a bad record becomes a dead letter, and the rest of its key goes out once', async (t) => {
  const { api } = await startWithOrders(t);
  await api.subscribe('c', 'orders', { onExhausted: 'block' });
  const key = { partitionkey: 'k' };
  const bad = [cutShort('short', key), orderEvent(8, key, 2), event('json', { ...key, data: {} })];
  await api.publish('orders', [
    orderEvent(1, key),
    bad[0],
    orderEvent(2, key),
    bad[1],
    bad[2],
    event('tombstone', key),
    orderEvent(3, key),
  ]);

  const entries = await api.receive('c', 4, { ack: false });
  t.strictSame(dataOf(entries), [order(1), order(2), undefined, order(3)]);
  const dead = await deadLettersOf(api, 3);
  t.match(
    dead.map(({ reason }) => reason),
    [/^BAD_PAYLOAD: /, /^SCHEMA_NOT_FOUND: .* id 2/, /^BAD_PAYLOAD: the data is JSON/],
  );
  t.match(
    dead.map(({ event }) => event),
    bad,
    'with the bytes as they came',
  );
  t.strictSame(await api.poll('c', { timeoutMs: 100 }), [], 'the leases of the others stand');
  await api.ack(entries);

  await api.admin('POST', '/schemas', { id: 2, format: 'AVRO', schema: ORDER });
  await api.admin('POST', '/dead-letters/replay?topic=orders', {});
  t.strictSame(dataOf(await api.receive('c', 1)), [order(8)], 'a replay finds the new schema');
});

t.test('a tail leaves a bad record out, and says so', async (t) => {
  const { api } = await startWithOrders(t);
  await api.publish('orders', [cutShort('short'), orderEvent(1)]);
  const tail = await api.sse('/events/tail?topic=orders&from=earliest');
  await eventually(() => tail.messages.length === 2);
  tail.close();
  t.strictSame(JSON.parse(tail.messages[0].data).data, order(1));
  t.strictSame(JSON.parse(tail.messages[1].data), {
    reason: 'undecodable',
    partition: 0,
    missed: 1,
  });
});

t.test('validate answers 422 with the index of the record, and stores nothing', async (t) => {
  const { api } = await startWithOrders(t, { validate: true });
  const batch = [...range(1500).map((n) => orderEvent(n)), cutShort('short')];
  for (const durability of ['full', 'local']) {
    t.match(
      await api.request(
        'POST',
        `/events/publish-batch?topic=orders&durability=${durability}`,
        batch,
      ),
      { status: 422, body: { code: 'BAD_PAYLOAD', index: 1500 } },
    );
  }
  await t.rejects(api.publish('orders', orderEvent(1, {}, 9)), {
    status: 422,
    code: 'SCHEMA_NOT_FOUND',
  });
  t.equal((await api.admin('GET', '/topics/orders')).events, 0);
  t.match(await api.publish('orders', batch.slice(0, -1)), { count: 1500 });
});

t.test('a framing holds for what was stored before it, and can be taken off', async (t) => {
  const { api } = await startMesh(t);
  await api.admin('POST', '/schemas', { format: 'AVRO', schema: ORDER });
  await api.subscribe('c', 'orders');
  await api.publish('orders', orderEvent(1));
  await api.admin('PUT', '/topics/orders', { framing: AVRO });
  t.strictSame((await api.admin('PUT', '/topics/orders', { retentionMs: 1e9 })).framing, AVRO);
  t.strictSame(dataOf(await api.receive('c', 1)), [order(1)]);
  t.equal((await api.admin('PUT', '/topics/orders', { framing: null })).framing, null);
  await api.publish('orders', orderEvent(2));
  t.strictSame((await api.receive('c', 1))[0].event, orderEvent(2));
});

t.test('a framing that cannot work is refused', async (t) => {
  const { api } = await startMesh(t);
  const { schema } = caseNamed('confluent-avro/record').schemas[0];
  for (const [framing, status, message] of [
    [{ mode: 'confluent' }, 400, /framing.format/],
    [{ mode: 'kafka' }, 400, /framing.mode/],
    [{ ...AVRO, registry: 'prod' }, 400, /must be one of mesh; runtime.framing.registries/],
    [{ ...AVRO, limits: { maxSize: 1 } }, 400, /maxSize/],
    [{ mode: 'avro', schema: schema.slice(1) }, 422, /does not compile/],
    [{ mode: 'protobuf', schema: 'message A {}', messageType: 'B' }, 422, /no message B/],
  ]) {
    await t.rejects(api.admin('PUT', '/topics/t', { framing }), { status, message });
  }
  t.strictSame(await api.admin('GET', '/topics'), []);
});

t.test('the mode json keeps every digit', async (t) => {
  const { api } = await startMesh(t);
  await api.admin('PUT', '/topics/t', { framing: { mode: 'json' } });
  await api.subscribe('c', 't');
  const data_base64 = Buffer.from('\ufeff{ "n": 9007199254740993,\n "x": 1.50 }').toString(
    'base64',
  );
  await api.publish('t', event(1, { data_base64 }));
  const { text } = await api.request('GET', '/events/poll?clientId=c&timeoutMs=20000');
  t.match(text, '"data":{"n":9007199254740993,"x":1.50}}');
});

t.test('data that is already what the mode would make of it is delivered as it is', async (t) => {
  const { api } = await startWithOrders(t);
  for (const [mode, data] of [
    ['json', { n: 1 }],
    ['text', 'words'],
  ]) {
    await api.admin('PUT', `/topics/${mode}`, { framing: { mode, validate: true } });
    await api.subscribe(mode, mode);
    await api.publish(mode, event(1, { data }));
    t.strictSame(dataOf(await api.receive(mode, 1)), [data]);
  }
  await t.rejects(api.publish('text', event(2, { data: { n: 1 } })), { status: 422 });
});

t.test('a JSON Schema payload keeps the spelling of its numbers', async (t) => {
  const { api } = await startWithOrders(t, { format: 'JSON' });
  const { id } = await api.admin('POST', '/schemas', { format: 'JSON', schema: '{}' });
  await api.subscribe('c', 'orders');
  const payload = '[1.10, 1e400,\n-0, 0.12345678901234567890123, 9007199254740993]';
  await api.publish('orders', framed(1, id, Buffer.from(payload)));
  const { text } = await api.request('GET', '/events/poll?clientId=c&timeoutMs=20000');
  t.match(text, '"data":[1.10,1e400,-0,0.12345678901234567890123,"9007199254740993"]');
});
