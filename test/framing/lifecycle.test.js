import t from 'tap';
import { z } from 'zod';
import { catalog, FramingError, kafkaConsumer, kafkaEventReader } from 'actormesh/framing';
import { FrameDecoder } from 'actormesh/framing/frames';

const record = (name) =>
  JSON.stringify({ type: 'record', name: 'R', fields: [{ name, type: 'int' }] });
const avro = (name) => ({ format: 'AVRO', schema: record(name) });
/** A Confluent frame of a record whose one field is 7. */
const frame = (id) => Buffer.from([0, 0, 0, 0, id, 14]);
const decoderOf = (resolver, more) =>
  new FrameDecoder({ mode: 'confluent', format: 'AVRO', resolver, ...more });
const eventOf = (...records) => ({ eventSource: 'aws:kafka', records: { 't-0': records } });
const failureOf = (promise) =>
  promise.then(
    () => 'no failure',
    (error) => error,
  );

/** A resolver whose lookups end when the test says so. */
function held() {
  const lookups = [];
  const resolver = (ref, { signal }) =>
    new Promise((resolve, reject) => lookups.push({ ref, signal, resolve, reject }));
  return { lookups, resolver };
}

t.test('nothing is resolved or parsed before a read, or for null and missing', async (t) => {
  const calls = [];
  const field = {
    type: 'confluent',
    format: 'AVRO',
    resolver: (ref) => (calls.push(ref.id), avro('a')),
    parserSchema: z.custom(() => calls.push('parser')),
  };
  const open = kafkaEventReader({ key: field, value: field });
  const [full, empty] = open(
    eventOf(
      { key: frame(1).toString('base64'), value: frame(2).toString('base64') },
      { value: null },
    ),
  ).records;
  t.strictSame([await empty.key(), await empty.value(), calls], [undefined, null, []]);
  t.strictSame([await full.value(), await full.value()], [{ a: 7 }, { a: 7 }]);
  t.strictSame(calls, [2, 'parser', 'parser']);
});

t.test('a failure is not remembered, and the parser does not run after one', async (t) => {
  const answers = [() => Promise.reject(new Error('down')), () => undefined, () => avro('a')];
  let parsed = 0;
  const parserSchema = z.custom(() => ++parsed);
  const value = {
    type: 'confluent',
    format: 'AVRO',
    resolver: () => answers.shift()(),
    parserSchema,
  };
  const [only] = kafkaEventReader({ value })(
    eventOf({ value: frame(1).toString('base64') }),
  ).records;
  await t.rejects(only.value(), { code: 'RESOLVER_FAILED' });
  await t.rejects(only.value(), { code: 'SCHEMA_NOT_FOUND' });
  t.equal(parsed, 0);
  t.strictSame(await only.value(), { a: 7 });
});

t.test('an abort gives its own reason, and fails no other read', async (t) => {
  const { lookups, resolver } = held();
  const decoder = decoderOf(resolver);
  const reason = { why: 'mine' };
  t.equal(await failureOf(decoder.decode(frame(1), { signal: AbortSignal.abort(reason) })), reason);
  t.equal(lookups.length, 0);

  const controller = new AbortController();
  const aborted = failureOf(decoder.decode(frame(1), { signal: controller.signal }));
  const other = decoder.decode(frame(1));
  t.equal(lookups[0].signal, controller.signal);
  controller.abort(reason);
  t.equal(await aborted, reason, 'although the resolver ignores its signal');
  lookups[1].resolve(avro('a'));
  t.strictSame(await other, { id: 1, value: { a: 7 } });
});

t.test('lookups run side by side, and may end in any order', async (t) => {
  const { lookups, resolver } = held();
  const decoder = decoderOf(resolver);
  const [slow, quick] = [decoder.decode(frame(1)), decoder.decode(frame(2))];
  lookups[1].resolve(avro('b'));
  t.strictSame((await quick).value, { b: 7 });
  lookups[0].resolve(avro('a'));
  t.strictSame((await slow).value, { a: 7 });
});

t.test('a resolver may call the decoder', async (t) => {
  const decoder = decoderOf(async ({ id }) =>
    avro(id === 1 ? 'a' : `after${(await decoder.decode(frame(1))).value.a}`),
  );
  t.strictSame((await decoder.decode(frame(2))).value, { after7: 7 });
});

t.test('one id in two registries is two schemas', async (t) => {
  const resolver = catalog(
    ['east', 'west'].map((registry) => ({ id: 1, registry, ...avro(registry) })),
  );
  for (const registry of ['east', 'west']) {
    t.strictSame((await decoderOf(resolver, { registry }).decode(frame(1))).value, {
      [registry]: 7,
    });
  }
});

t.test('later changes to the input, the catalog or a result alter nothing', async (t) => {
  const { lookups, resolver } = held();
  const bytes = frame(1);
  const reading = decoderOf(resolver).decode(bytes);
  bytes.fill(2);
  lookups[0].resolve(avro('a'));
  t.strictSame(await reading, { id: 1, value: { a: 7 } });

  const schemas = [{ id: 1, ...avro('a') }];
  const config = { value: { type: 'confluent', format: 'AVRO', schemas } };
  const given = { value: frame(1).toString('base64'), headers: [{ h: [104] }] };
  const [only] = kafkaEventReader(config)(eventOf(given)).records;
  schemas[0].schema = record('changed');
  config.value.format = 'JSON';
  given.value = null;
  given.headers[0].h[0] = 0;
  (await only.value()).a = 0;
  t.strictSame([await only.value(), only.headers], [{ a: 7 }, [{ h: 'h' }]]);
});

t.test('overlapping invocations keep their own event and context', async (t) => {
  const handle = kafkaConsumer(async ({ records }, context) => [await records[0].value(), context]);
  const results = ['x', 'y'].map((text) => handle(eventOf({ value: btoa(text) }), { text }));
  t.strictSame(await Promise.all(results), [
    ['x', { text: 'x' }],
    ['y', { text: 'y' }],
  ]);
});

t.test('errors carry no credential and no payload', async (t) => {
  const told = (error) =>
    JSON.stringify([error.stack, error.cause?.stack, error.cause?.message, error.cause]);
  const refusing = decoderOf(() => {
    throw Object.assign(new Error('GET https://me:hunter2@127.0.0.1/ids/1 failed'), {
      config: { auth: 'hunter2' },
    });
  });
  const json = decoderOf(() => ({ format: 'JSON', schema: '{}' }), { format: 'JSON' });
  for (const reading of [
    refusing.decode(frame(1)),
    json.decode(Buffer.from('\0\0\0\0\x01{"card": hunter2}')),
  ].map(failureOf)) {
    const error = await reading;
    t.type(error, FramingError);
    t.ok(error.cause);
    t.notMatch(told(error), /hunter2/);
  }
});

t.test('odd records and configurations fail with their codes', async (t) => {
  const recordWith = (value, headers) =>
    kafkaEventReader({ value })({ records: { t: [{ value: 'MQ==', headers }] } }).records[0];
  const thenable = {
    '~standard': { validate: () => ({ then: (resolve) => resolve({ value: 1 }) }) },
  };
  await t.rejects(recordWith({ parserSchema: thenable }).value(), { code: 'VALIDATION_FAILED' });
  await t.rejects(recordWith({ type: 'avro', schema: null }).value(), { code: 'MISSING_SCHEMA' });
  const record = recordWith({}, 'not a list');
  t.throws(() => record.headers, { code: 'BAD_EVENT' });
  t.match(JSON.stringify(record), '"originalHeaders":"not a list"');
});

t.test('the type json rounds no integer', async (t) => {
  const value = Buffer.from('{"id":9007199254740993,"n":1}').toString('base64');
  const { records } = kafkaEventReader({ value: { type: 'json' } })(eventOf({ value }));
  t.strictSame(await records[0].value(), { id: '9007199254740993', n: 1 });
});
