// Arbitrary Protobuf payloads, written field by field so that they have what no encoder writes:
// defaults, repeats, rival members of a oneof, halves of map entries and unknown fields.
import fc from 'fast-check';
import protobuf from 'protobufjs';

const { Enum, Type, types, Writer } = protobuf;
const [LENGTH_PREFIXED, GROUP_START, GROUP_END] = [2, 3, 4];

const written = (method, value) => Writer.create()[method](value).finish();
const tag = (id, wireType) => written('uint32', id * 8 + wireType);
const prefixed = (id, bytes) => Buffer.concat([tag(id, LENGTH_PREFIXED), written('bytes', bytes)]);
const joined = (part, maxLength) => fc.array(part, { maxLength }).map((all) => Buffer.concat(all));

const small = fc.integer({ min: -1, max: 3 });
const long = fc
  .oneof(small.map(BigInt), fc.bigInt(-(2n ** 54n), 2n ** 54n), fc.bigInt(0n, 2n ** 64n - 1n))
  .map((value) => ({ low: Number(value & 0xffffffffn) | 0, high: Number(value >> 32n) | 0 }));
/** Without -0, which the library loses. */
const real = (any) =>
  fc.oneof(any, fc.constantFrom(0, 0.1, NaN, Infinity, -Infinity)).map((value) => value + 0);
const VALUES = {
  bool: fc.boolean(),
  float: real(fc.float()),
  double: real(fc.double()),
  bytes: fc.uint8Array({ maxLength: 5 }),
  string: fc.oneof(
    fc.constantFrom('', '__proto__', 'a_b', '\ufeff'),
    fc.string({ unit: 'binary' }),
  ),
};

function scalar(type) {
  const values = VALUES[type] ?? (type.endsWith('64') ? long : fc.oneof(small, fc.integer()));
  return values.map((value) => written(type, value));
}

function single({ id, type, resolvedType, delimited }, depth) {
  if (resolvedType instanceof Type) {
    return payloadOf(resolvedType, depth - 1).map((bytes) =>
      delimited
        ? Buffer.concat([tag(id, GROUP_START), bytes, tag(id, GROUP_END)])
        : prefixed(id, bytes),
    );
  }
  const basic = resolvedType instanceof Enum ? 'int32' : type;
  return scalar(basic).map((bytes) => Buffer.concat([tag(id, types.basic[basic]), bytes]));
}

function occurrence(field, depth) {
  const { id, type, resolvedType, keyType } = field;
  if (keyType) {
    const halves = [single({ id: 1, type: keyType }), single({ id: 2, type, resolvedType }, depth)];
    return joined(fc.oneof(...halves), 3).map((bytes) => prefixed(id, bytes));
  }
  const basic = resolvedType instanceof Enum ? 'int32' : type;
  if (!field.repeated || !(basic in types.packed)) return single(field, depth);
  const packed = joined(scalar(basic), 3).map((bytes) => prefixed(id, bytes));
  return fc.oneof(packed, single(field, depth));
}

const PACKED_IN_ANY = [
  'shop.v1.Known',
  'old.Legacy',
  'google.protobuf.Value',
  'google.protobuf.Any',
];

export function payloadOf(type, depth) {
  if (depth === 0) return fc.constant(Buffer.alloc(0));
  if (type.fullName === '.google.protobuf.Any') {
    const holding = (name) =>
      payloadOf(type.root.lookupType(name), depth - 1).map((bytes) =>
        Buffer.concat([prefixed(1, Buffer.from(`example.test/${name}`)), prefixed(2, bytes)]),
      );
    return fc.oneof(...PACKED_IN_ANY.map(holding));
  }
  const fields = [...type.fieldsArray, { id: 999, type: 'int64' }];
  return joined(fc.oneof(...fields.map((field) => occurrence(field, depth))), 6);
}
