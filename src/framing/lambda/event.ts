import { FramingError } from '../errors.js';
import type { EventConfig } from './config.js';
import { FieldReader } from './field.js';
import { textHeadersOf } from './headers.js';

export interface ReadOptions {
  readonly signal?: AbortSignal;
}

export interface SchemaMetadata {
  readonly dataFormat?: string;
  readonly schemaId?: string;
}

export interface KafkaRecord<Key = unknown, Value = unknown> {
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  readonly timestamp: number;
  readonly timestampType: string;
  readonly originalKey: string | null | undefined;
  readonly originalValue: string | null | undefined;
  readonly originalHeaders:
    readonly Readonly<Record<string, readonly number[] | null>>[] | null | undefined;
  readonly keySchemaMetadata?: SchemaMetadata;
  readonly valueSchemaMetadata?: SchemaMetadata;
  /** As text, which loses bytes that are not UTF-8. Reading it throws if they are malformed. */
  readonly headers: Record<string, string | null>[] | null | undefined;
  /** Undefined if it is missing or empty. */
  key(options?: ReadOptions): Promise<Key | null | undefined>;
  /** Null for a tombstone, and undefined if it is missing. */
  value(options?: ReadOptions): Promise<Value | null | undefined>;
}

export interface KafkaEvent<Key = unknown, Value = unknown> {
  readonly eventSource: string;
  readonly eventSourceArn?: string;
  readonly bootstrapServers?: string;
  readonly records: readonly KafkaRecord<Key, Value>[];
}

type PlainObject = Record<string, unknown>;

const isObject = (value: unknown): value is PlainObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** A copy that neither the caller nor the handler can change. */
function snapshot(value: unknown): unknown {
  if (Array.isArray(value)) return Object.freeze(value.map(snapshot));
  if (!isObject(value)) return value;
  return Object.freeze(
    Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, snapshot(inner)])),
  );
}

function snapshotOfEvent(event: unknown): PlainObject & { records: Record<string, PlainObject[]> } {
  const { records } = isObject(event) ? event : ({} as PlainObject);
  if (
    !isObject(records) ||
    !Object.values(records).every((list) => Array.isArray(list) && list.every(isObject))
  ) {
    throw new FramingError(
      'BAD_EVENT',
      'not a Kafka event: records must be an object whose values are lists of records',
    );
  }
  try {
    return snapshot(event) as ReturnType<typeof snapshotOfEvent>;
  } catch (cause) {
    throw new FramingError('BAD_EVENT', 'the event is nested too deeply', { cause });
  }
}

/**
 * Returns the function that opens a Lambda event from MSK or self-managed Kafka. Make it once: it
 * keeps the compiled schemas. Nothing is decoded before a record's `key` or `value` is called.
 */
export function kafkaEventReader<Key = unknown, Value = unknown>(
  config: EventConfig<Key, Value> = {},
): (event: unknown) => KafkaEvent<Key, Value> {
  const fields = {
    key: new FieldReader('key', config.key),
    value: new FieldReader('value', config.value),
  };

  function open(record: PlainObject) {
    const { key, value, headers, ...rest } = record;
    const read = (name: 'key' | 'value', { signal }: ReadOptions = {}) => {
      const metadata = record[`${name}SchemaMetadata`];
      return fields[name].read(record[name], {
        headers,
        schemaId: isObject(metadata) ? metadata.schemaId : undefined,
        signal,
      });
    };
    const opened = {
      ...rest,
      originalKey: key,
      originalValue: value,
      originalHeaders: headers,
      key: (options?: ReadOptions) => read('key', options),
      value: (options?: ReadOptions) => read('value', options),
    };
    // Not enumerable, or malformed headers would make the record fail to be logged or copied.
    return Object.defineProperty(opened, 'headers', {
      get: () => textHeadersOf(headers, fields.value.limits),
    });
  }

  return (given) => {
    const event = snapshotOfEvent(given);
    return {
      ...event,
      records: Object.values(event.records).flat().map(open),
    } as unknown as KafkaEvent<Key, Value>;
  };
}

/** Wraps a Lambda handler, which then gets the opened event. */
export function kafkaConsumer<Key = unknown, Value = unknown, Context = unknown, Result = unknown>(
  handler: (event: KafkaEvent<Key, Value>, context: Context) => Result | Promise<Result>,
  config?: EventConfig<Key, Value>,
): (event: unknown, context: Context) => Promise<Result> {
  const open = kafkaEventReader(config);
  return async (event, context) => handler(open(event), context);
}
