import protobuf, { type Enum } from 'protobufjs';
import { realOf } from '../real.js';
import type { JsonValue } from '../schema.js';
import { originalName } from './names.js';

// The ProtoJSON form of each value that is not a message.

type RenderScalar = (value: unknown) => JsonValue;

interface Long {
  toNumber(): number;
  toString(): string;
}

const LONG_TYPE = /64$/;
const UNSIGNED_TYPE = /^(?:uint|fixed)/;
/** From edition 2026 on, an enum value may have a JSON name of its own. */
const ENUM_JSON_NAME = '(pb.enumvalue.json).string';

const asItIs: RenderScalar = (value) => value as JsonValue;

/** A number prints much faster than a `Long`. */
function long(value: unknown): string {
  const number = (value as Long).toNumber();
  return Number.isSafeInteger(number) ? String(number) : (value as Long).toString();
}

const bytes: RenderScalar = (value) => Buffer.from(value as Uint8Array).toString('base64');

export function scalarForm(type: string): RenderScalar {
  if (LONG_TYPE.test(type)) return long;
  if (type === 'float' || type === 'double') return realOf as RenderScalar;
  return type === 'bytes' ? bytes : asItIs;
}

export function enumForm({ fullName, valuesById, valuesOptions }: Enum): RenderScalar {
  if (fullName === '.google.protobuf.NullValue') return () => null;
  const names = new Map<unknown, string>();
  for (const [number, name] of Object.entries(valuesById)) {
    const chosen: unknown = valuesOptions?.[name]?.[ENUM_JSON_NAME];
    names.set(Number(number), typeof chosen === 'string' ? chosen : originalName(name));
  }
  return (value) => names.get(value) ?? (value as number);
}

/**
 * protobufjs keeps a 64-bit key as a string of its eight bytes, and a missing one as `0`. Its
 * `longFromKey` takes eight bytes that look like digits for a decimal number.
 */
export function keyForm(type: string): (key: string) => string {
  if (!LONG_TYPE.test(type)) return (key) => key;
  const isUnsigned = UNSIGNED_TYPE.test(type);
  return (key) => (key.length === 8 ? long(protobuf.util.longFromHash(key, isUnsigned)) : key);
}
