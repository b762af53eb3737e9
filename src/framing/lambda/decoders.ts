import { abortable } from '../abort.js';
import { catalog } from '../catalog.js';
import { FramingError } from '../errors.js';
import { readIndexArray, readVarint } from '../indexes.js';
import { scanJson, withLargeIntegers } from '../json.js';
import { checkLimit, type FramingLimits } from '../limits.js';
import { FORMATS, type JsonValue, type ReadPayload, type SchemaSource } from '../schema.js';
import type { FieldConfig } from './config.js';
import { rawHeadersOf } from './headers.js';

/** Powertools takes a longer id for Glue's UUID, and a shorter one for Confluent's number. */
const CONFLUENT_ID_LENGTH_MAX = 10;

/** What decoding a field needs besides its bytes. */
export interface FieldContext {
  readonly headers: unknown;
  readonly schemaId: unknown;
  readonly signal?: AbortSignal;
}

/** A value, and what is known of the schema that it was read with. */
export interface DecodedField {
  readonly value: JsonValue;
  /** A JSON payload as text, in which its numbers have their spelling. */
  readonly json?: string;
  readonly id?: number;
  readonly guid?: string;
  readonly uuid?: string;
  readonly messageType?: string;
}

export type DecodeField = (
  bytes: Uint8Array,
  context: FieldContext,
) => DecodedField | Promise<DecodedField>;

const utf8 = new TextDecoder();

/** All that it needs of the config is copied now. Each format's code is loaded by its first read. */
export function decoderFor(
  config: FieldConfig,
  field: 'key' | 'value',
  limits: FramingLimits,
): DecodeField {
  switch (config.type) {
    case undefined:
    case 'text':
      return (bytes) => ({ value: utf8.decode(bytes) });
    case 'json':
      return (bytes) => jsonOrText(utf8.decode(bytes), limits);
    case 'avro': {
      const text =
        typeof config.schema === 'string'
          ? config.schema
          : config.schema && JSON.stringify(config.schema);
      return lazily(async () => {
        const source = sourceOf(text, field, limits);
        const read = (await import('../avro/index.js')).compileAvro(source);
        return (bytes) => ({ value: read(bytes, limits) });
      });
    }
    case 'protobuf': {
      const { schema, messageType } = config;
      return lazily(async () => {
        const source = sourceOf(schema, field, limits);
        const { ProtobufSchema } = await import('../protobuf/index.js');
        const { name, read } = new ProtobufSchema(source).named(messageType);
        return (bytes, { schemaId }) => ({
          value: readAfterPrefix(read, bytes, schemaId, limits),
          messageType: name,
        });
      });
    }
    case 'confluent':
    case 'confluent-header':
    case 'glue': {
      const { type: mode, format, registry, prefixFallback, countMapEntries, schemas } = config;
      const options = { mode, format, registry, prefixFallback, countMapEntries };
      const resolver = config.resolver ?? (schemas && catalog(schemas));
      if (!resolver) throw new TypeError(`${field} needs a resolver or schemas`);
      if (!FORMATS.includes(format))
        throw new TypeError(`${field}.format must be one of ${FORMATS.join(', ')}`);
      return lazily(async () => {
        const { FrameDecoder } = await import('../frames/index.js');
        const decoder = new FrameDecoder({ ...options, resolver, field, limits });
        return async (bytes, { headers, signal }) => {
          const raw = mode === 'confluent-header' ? rawHeadersOf(headers, limits) : [];
          return (await decoder.decode(bytes, { headers: raw, signal })) ?? { value: null };
        };
      });
    }
    default:
      throw new TypeError(
        `${field}.type must be text, json, avro, protobuf, confluent, confluent-header or glue`,
      );
  }
}

/** A failure is not remembered. */
function lazily(load: () => Promise<DecodeField>): DecodeField {
  let loading: Promise<DecodeField> | undefined;
  let decode: DecodeField | undefined;
  return async (bytes, context) => {
    decode ??= await abortable(
      (loading ??= load().finally(() => (loading = undefined))),
      context.signal,
    );
    return decode(bytes, context);
  };
}

function sourceOf(text: string | undefined, field: string, limits: FramingLimits): SchemaSource {
  if (!text) throw new FramingError('MISSING_SCHEMA', `${field} has no schema configured`);
  checkLimit(limits, 'maxSchemaBytes', Buffer.byteLength(text));
  return { text, dependencies: [] };
}

function jsonOrText(text: string, limits: FramingLimits): DecodedField {
  let value: JsonValue;
  try {
    value = JSON.parse(text) as JsonValue;
  } catch {
    return { value: text };
  }
  return { ...withLargeIntegers({ value, json: text }, scanJson(text, limits)), json: text };
}

/** Lambda's SOURCE format removes the registry's id, and leaves the message's index. */
function readAfterPrefix(
  read: ReadPayload,
  bytes: Uint8Array,
  schemaId: unknown,
  limits: FramingLimits,
): JsonValue {
  const id = typeof schemaId === 'string' || typeof schemaId === 'number' ? String(schemaId) : '';
  if (id === '') return read(bytes, limits);
  if (id.length > CONFLUENT_ID_LENGTH_MAX)
    return read(bytes.subarray(readVarint(bytes, 0)[1]), limits);
  try {
    return read(bytes.subarray(readIndexArray(bytes, 0, limits)[1]), limits);
  } catch (first) {
    // Some producers write the count plain, and Powertools then skips as many bytes.
    try {
      const [count, end] = readVarint(bytes, 0);
      if (end + count <= bytes.length) return read(bytes.subarray(end + count), limits);
    } catch {
      // The first error, of the standard layout, says better what is wrong.
    }
    throw first;
  }
}
