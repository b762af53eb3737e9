import protobuf from 'protobufjs';
import t from 'tap';
import { descriptorOf, readWith, schemaIn, schemaOf } from './protobuf-support.js';

const BAD_PAYLOAD = { error: 'BAD_PAYLOAD' };
const modern = schemaIn('modern.proto');
const proto3 = (text, imports) => schemaOf(`syntax = "proto3"; ${text}`, imports);

const field = (id, content) =>
  protobuf.Writer.create()
    .uint32(id * 8 + 2)
    .bytes(Buffer.from(content))
    .finish();
/** A `Known` whose `any` holds this. */
const holding = (name, bytes) =>
  field(9, Buffer.concat([field(1, `example.test/${name}`), field(2, bytes)]));

for (const [form, names] of Object.entries({
  text: schemaIn('names.proto'),
  descriptor: schemaIn('names.proto', descriptorOf),
})) {
  const valueOf = (name, hex) => readWith(names.named(`tricky.${name}`), hex).value;
  t.test(`${form}: a type is looked for in the enclosing scopes only`, async (t) => {
    t.strictSame(valueOf('Scoped', '0a02 0807'), { item: { right: 7 } });
  });
  t.test(`${form}: a group's field is named in lower case`, async (t) => {
    t.strictSame(valueOf('Search', '0b 0807 0c'), { topresult: { rank: 7 } });
  });
  t.test(`${form}: a message, a field and an enum value may be called __proto__`, async (t) => {
    t.strictSame(valueOf('__proto__', '0801'), { kind: '__proto__' });
    t.strictSame(valueOf('Holder', '0807'), { Proto: 7 });
  });
}

t.test('an optional field may be called _proto__', async (t) => {
  const only = proto3('message M { optional int32 _proto__ = 1; }').named();
  t.strictSame(readWith(only, '0800'), { value: { Proto: 0 } });
});

t.test('-0 is kept, as a string but in a Value', async (t) => {
  const zero = '0000000000000080';
  t.strictSame(readWith(modern.named('Scalars'), `5d 00000080 61 ${zero}`).value, {
    narrow: '-0',
    wide: '-0',
  });
  const { wide, values } = readWith(modern.named('Known'), `5209 09${zero} 2a09 11${zero}`).value;
  t.equal(wide, '-0');
  t.ok(Object.is(values[0], -0));
});

t.test('a 64-bit key whose bytes are all digits is read as any other', async (t) => {
  const entry = `120b 09${Buffer.from('12345678').toString('hex')} 1001`;
  t.strictSame(readWith(modern.named('Shapes'), entry).value, {
    colors: { [0x3837363534333231n]: 'RED' },
  });
});

t.test('bad UTF-8 is refused in proto2 too', async (t) => {
  const legacy = schemaIn('legacy.proto').named();
  t.strictSame(readWith(legacy, '13 0a01ff 14'), BAD_PAYLOAD);
  t.strictSame(readWith(legacy, '4203 0a01ff'), BAD_PAYLOAD, "in a map's key");
});

t.test("an unknown field's varint may have ten bytes, and no more", async (t) => {
  const scalars = modern.named('Scalars');
  t.strictSame(readWith(scalars, `f801 ${'ff'.repeat(9)}01`), { value: {} });
  t.strictSame(readWith(scalars, `f801 ${'ff'.repeat(10)}01`), BAD_PAYLOAD);
});

t.test('an Any needs the full name of its type', async (t) => {
  const known = modern.named('Known');
  t.strictSame(readWith(known, holding('shop.v1.Scalars', [8, 7])).value, {
    any: { '@type': 'example.test/shop.v1.Scalars', i32: 7 },
  });
  t.strictSame(readWith(known, holding('Scalars', [8, 7])), BAD_PAYLOAD);
});

t.test('what an Any may hold does not depend on earlier records', async (t) => {
  const entry = modern.atPath([1, 0], true);
  t.strictSame(readWith(modern.named('Known'), holding(entry.name, [])), BAD_PAYLOAD);
});

t.test('depth is counted through an Any', async (t) => {
  const fiveDeep = holding('shop.v1.Known', holding('shop.v1.Known', []));
  t.ok(readWith(modern.named('Known'), fiveDeep, { maxDepth: 5 }).value);
  t.strictSame(readWith(modern.named('Known'), fiveDeep, { maxDepth: 4 }), {
    error: 'LIMIT_EXCEEDED',
  });
  t.equal(protobuf.Reader.recursionLimit, 100, "the library's own limit is as it was");
});

t.test('a Value that the registry declares itself keeps its content', async (t) => {
  const value = proto3(`package google.protobuf;
    message Value { oneof kind { double number_value = 2; string string_value = 3; } }`);
  t.strictSame(readWith(value.named(), '1a0161'), { value: 'a' });
});

t.test('a spelled-out map keeps its json_name', async (t) => {
  const holder = proto3(`message M {
    repeated TagsEntry tags = 1 [json_name = "labels"];
    message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }
  }`);
  t.strictSame(readWith(holder.named(), '0a05 0a0161 1007'), { value: { labels: { a: 7 } } });
});

t.test('a message marked export or local takes its number', async (t) => {
  const schema = schemaOf('edition = "2024"; export message A { local message B {} } message C {}');
  t.strictSame([schema.atPath([0, 0]).name, schema.atPath([1]).name], ['A.B', 'C']);
});

t.test('an enum value may have a JSON name', async (t) => {
  const schema = schemaOf(`edition = "2026"; message M { E e = 1; }
    enum E { ZERO = 0 [(pb.enumvalue.json).string = "nil"]; }`);
  t.strictSame(readWith(schema.named(), '0800'), { value: { e: 'nil' } });
});

t.test('one file may come under two subjects', async (t) => {
  const shared = 'syntax = "proto3"; message Shared { int32 a = 1; }';
  const schema = proto3('message M { Shared shared = 1; }', { a: shared, b: shared });
  t.strictSame(readWith(schema.named(), '0a02 0807'), { value: { shared: { a: 7 } } });
});
