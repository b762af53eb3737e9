import { isUtf8 } from 'node:buffer';
import { asBuffer } from '../../lib/json/text.js';
import type { NewRecord } from '../ports/index.js';
import { bigEndian, ByteReader } from './bytes.js';

// A record as a message's body and properties. The key goes into KEYS and each header into a
// property. If they cannot hold one, the whole record is packed into the body instead.

export const UNIQUE_KEY = 'UNIQ_KEY';
const PACKED = 'ACTORMESH_PACKED_V1';
const NAME_END = '\u0001';
const VALUE_END = '\u0002';
/** RocketMQ acts on properties of its own, such as DELAY. None of those starts in lower case. */
const HARMLESS_NAME = /^[a-z][\w.-]*$/;
/** A message's properties end at 32,767 bytes, and the broker adds some. */
const PROPERTIES_BYTES_MAX = 30_000;
/** What clients and brokers note for each other. */
const BOOKKEEPING =
  /^(?:KEYS|WAIT|CLUSTER|MSG_REGION|TRACE_ON|REAL_TOPIC|REAL_QID|INNER_\w+|__CRC32#)$/;

type RecordContent = Omit<NewRecord, 'timeMs'>;

export interface RocketMqMessage {
  readonly body: Buffer;
  readonly properties: Buffer;
}

export const propertyOf = (name: string, text: string) => name + NAME_END + text + VALUE_END;

export function toMessage({ key, value, headers }: RecordContent): RocketMqMessage {
  const pairs = key ? [['KEYS', key] as const, ...headers] : headers;
  const texts = pairs.map(([, bytes]) => propertyText(bytes));
  const properties = Buffer.from(
    pairs.map(([name], at) => propertyOf(name, texts[at] ?? '')).join(''),
  );
  const names = new Set(headers.map(([name]) => name).filter((name) => HARMLESS_NAME.test(name)));
  const fits = names.size === headers.length && !texts.includes(undefined);
  if (value && fits && properties.length <= PROPERTIES_BYTES_MAX)
    return { body: asBuffer(value), properties };

  const parts = [key, value, ...headers.flatMap(([name, bytes]) => [Buffer.from(name), bytes])];
  return {
    body: Buffer.concat(
      parts.flatMap((part) => (part ? [bigEndian(part.length, 4), part] : [bigEndian(-1, 4)])),
    ),
    properties: Buffer.from(propertyOf(PACKED, 'true')),
  };
}

/** A property is text that is not empty and has neither separator. */
function propertyText(bytes: Uint8Array | null): string | undefined {
  if (!bytes?.length || !isUtf8(bytes)) return undefined;
  const text = asBuffer(bytes).toString();
  return text.includes(NAME_END) || text.includes(VALUE_END) ? undefined : text;
}

export function propertiesIn(bytes: Buffer): Map<string, string> {
  const properties = new Map<string, string>();
  for (const pair of bytes.toString().split(VALUE_END)) {
    const at = pair.indexOf(NAME_END);
    if (at > 0) properties.set(pair.slice(0, at), pair.slice(at + 1));
  }
  return properties;
}

export function contentOf(body: Buffer, properties: ReadonlyMap<string, string>): RecordContent {
  const unpacked = properties.has(PACKED) ? unpack(body) : undefined;
  if (unpacked) return unpacked;
  const keys = properties.get('KEYS');
  const headers = [...properties]
    .filter(([name]) => !BOOKKEEPING.test(name))
    .map(([name, text]) => [name, Buffer.from(text)] as const);
  return { key: keys ? Buffer.from(keys) : null, value: body, headers };
}

/** Undefined if another producer has put the mark on something else. */
function unpack(body: Buffer): RecordContent | undefined {
  const reader = new ByteReader(body);
  const part = () => {
    const length = reader.int32();
    return length < 0 ? null : reader.take(length);
  };
  try {
    const [key, value] = [part(), part()];
    const headers: RecordContent['headers'][number][] = [];
    while (reader.left > 0) headers.push([reader.take(reader.int32()).toString(), part()]);
    return { key, value, headers };
  } catch {
    return undefined;
  }
}
