import assert from 'node:assert/strict';
import fc from 'fast-check';
import wellKnown from 'protobufjs/ext/descriptor.js';
import t from 'tap';
import { kafkaEventReader } from 'actormesh/framing';
import { descriptorOf, protoText, readWith, schemaIn, schemaOf } from './protobuf-support.js';
import { asOutcome, bytesOf, caseNamed, CASES, decoderFor, headersOf } from './support.js';

const { FileDescriptorProto, FileDescriptorSet } = wellKnown;
const encoded = (file) =>
  FileDescriptorProto.encode(FileDescriptorProto.fromObject(file)).finish().toString('base64');

function nameOr(pick) {
  try {
    return pick().name;
  } catch (error) {
    return asOutcome(error).error;
  }
}

t.test("with protoc's descriptors for its texts, each case gives what it expects", async (t) => {
  let count = 0;
  for (const given of CASES) {
    if (given.mode === 'lambda' || given.resolver) continue;
    if (!given.schemas?.some(({ schema }) => descriptorOf(schema))) continue;
    const schemas = given.schemas.map((each) => ({
      ...each,
      schema: descriptorOf(each.schema) ?? each.schema,
    }));
    const outcome = await decoderFor({ ...given, schemas })
      .decode(bytesOf(given.payloadBase64), { headers: headersOf(given) })
      .then((decoded) => decoded ?? { value: null }, asOutcome);
    const expected = { ...given.expect };
    delete expected.resolverCalls;
    t.strictSame(outcome, expected, given.name);
    count += 1;
  }
  t.ok(count >= 40, `${count} cases`);
});

t.test("Lambda's protobuf type takes a descriptor", async (t) => {
  const { config, event, expect } = caseNamed('lambda/source-protobuf-glue');
  config.value.schema = `${descriptorOf(config.value.schema)}\n`;
  const [first] = kafkaEventReader(config)(event).records;
  t.strictSame(await first.value(), expect.records[0].value.value);
});

t.test('every numbering picks the same message as in the text', async (t) => {
  const steps = [0, 1, 2, 3, 4, 5, 6, 7];
  const deeper = (paths) => paths.flatMap((path) => steps.map((step) => [...path, step]));
  const paths = [deeper([[]]), deeper(deeper([[]])), deeper(deeper(deeper([[]])))].flat();
  const picksOf = (schema) => [
    ...paths.map((path) => nameOr(() => schema.atPath(path, false))),
    ...paths.map((path) => nameOr(() => schema.atPath(path, true))),
    ...Array.from({ length: 20 }, (_, index) => nameOr(() => schema.atGlueIndex(index))),
  ];
  for (const file of ['modern.proto', 'legacy.proto', 'edition.proto', 'names.proto'])
    t.strictSame(picksOf(schemaIn(file, descriptorOf)), picksOf(schemaIn(file)), file);

  for (const schema of [schemaIn('modern.proto'), schemaIn('modern.proto', descriptorOf)]) {
    t.equal(schema.atPath([1, 1], false).name, 'shop.v1.Shapes.Alpha');
    t.strictSame(readWith(schema.atPath([1, 2], true), '09 0700000000000000 1001'), {
      value: { key: '7', value: 'RED' },
    });
  }
});

t.test('a text may import a descriptor, and a descriptor a text', async (t) => {
  const [modern, legacy] = ['modern.proto', 'legacy.proto'].map(protoText);
  for (const [own, imported] of [
    [modern, descriptorOf(legacy)],
    [descriptorOf(modern), legacy],
  ]) {
    const shapes = schemaOf(own, { 'legacy.proto': imported }).named('Shapes');
    t.strictSame(readWith(shapes, '5a02 0800'), { value: { legacy: { retries: 0 } } });
  }
});

t.test("a group may be in a oneof, which protobufjs's parser refuses in a text", async (t) => {
  const only = schemaIn('group-in-oneof.proto', descriptorOf).named();
  t.strictSame(readWith(only, '0807 13 0801 14'), { value: { choice: { flag: true } } });
});

const fileWith = ({ field, message, value, ...file } = {}) => ({
  name: 'a.proto',
  syntax: 'proto3',
  package: 'p',
  enumType: [{ name: 'E', value: [{ name: 'ZERO' }, { name: 'ONE', number: 1, ...value }] }],
  messageType: [
    { name: 'M', field: [{ name: 'a_b', number: 1, typeName: 'E', ...field }], ...message },
  ],
  ...file,
});

t.test('a type may have a relative name and no kind, and a field no JSON name', async (t) => {
  t.strictSame(readWith(schemaOf(encoded(fileWith())).named(), '0801'), { value: { aB: 'ONE' } });
});

t.test('a descriptor that no valid text gives is BAD_SCHEMA', async (t) => {
  const name = 'a"];throw 1;//';
  const changes = {
    'a package': { package: name },
    "a message's name": { message: { name } },
    "a field's name": { field: { name } },
    "a oneof's name": { message: { oneofDecl: [{ name }] }, field: { oneofIndex: 0 } },
    "a value's name": { value: { name } },
    'a name with a dot': { message: { name: 'M.N' } },
    'a type of another scope': { field: { typeName: '.E' } },
    'no type': { field: { typeName: undefined } },
    'the number 0': { field: { number: 0 } },
    'a number of 30 bits': { field: { number: 2 ** 29 } },
    'no such oneof': { field: { oneofIndex: 0 } },
    'a name twice': { message: { name: 'E', field: [] } },
    'an unknown syntax': { syntax: 'proto4' },
    'an unknown edition': { syntax: 'editions', edition: 99999 },
  };
  for (const [about, change] of Object.entries(changes))
    t.throws(() => schemaOf(encoded(fileWith(change))), { code: 'BAD_SCHEMA' }, about);
  t.throws(() => schemaOf(encoded(fileWith()).slice(0, 20)), { code: 'BAD_SCHEMA' }, 'cut short');
  const set = FileDescriptorSet.encode({ file: [fileWith()] }).finish();
  t.throws(() => schemaOf(set.toString('base64')), {
    code: 'BAD_SCHEMA',
    message: /DescriptorSet/,
  });
});

t.test('a damaged descriptor gives a value or a code', async (t) => {
  const whole = Buffer.from(descriptorOf(protoText('legacy.proto')), 'base64');
  const damage = fc.tuple(fc.noBias(fc.nat(whole.length - 1)), fc.noBias(fc.nat(127)));
  const seen = new Set();
  const holds = fc.property(damage, ([at, byte]) => {
    const schema = Buffer.from(whole.with(at, byte)).toString('base64');
    let outcome;
    try {
      outcome = readWith(schemaOf(schema).atGlueIndex(1), '0801 13 0a0161 14 3001');
    } catch (error) {
      outcome = asOutcome(error);
    }
    assert.deepEqual(JSON.parse(JSON.stringify(outcome)), outcome);
    seen.add(outcome.error ?? 'value');
  });
  t.doesNotThrow(() => fc.assert(holds, { seed: 1, numRuns: 500 }));
  t.ok(seen.has('value') && seen.has('BAD_SCHEMA'));
});
