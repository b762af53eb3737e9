import { isUtf8 } from 'node:buffer';
import { z } from 'zod';
import { escapeOf } from '../../lib/json/json-error.js';
import { MeshError } from '../errors.js';
import { traceFields, traceOf } from '../trace.js';
import { validate } from '../validate.js';
import type { EventLimits, MeshEvent } from './mesh-event.js';
import { asRefusal, atIndex } from './refusals.js';
import { toAttributeText } from './rules.js';
import { parseEvent } from './structured.js';

// Kafka records as events, also in the form in which AWS Lambda gives them to a function.

const LAST_TIME_MS = Date.UTC(10_000, 0) - 1;

const base64 = z.base64('must be standard Base64').nullish();
const isByte = (value: unknown) =>
  typeof value === 'number' && Number.isInteger(value) && value >= -128 && value <= 255;
/** One check for the list: an event may hold millions of these numbers. */
const headerBytes = z
  .unknown()
  .refine((value) => Array.isArray(value) && value.every(isByte), {
    error: 'must be a list of bytes',
    abort: true,
  })
  .meta({ type: 'array', items: { type: 'integer', minimum: -128, maximum: 255 } }) as z.ZodType<
  number[]
>;

const lambdaRecord = z.object({
  topic: z.string().min(1),
  partition: z.int32().min(0),
  offset: z.int().min(0),
  timestamp: z.int().nullish(),
  key: base64,
  value: base64,
  headers: z.array(z.record(z.string(), headerBytes.nullable())).nullish(),
  valueSchemaMetadata: z.object({ schemaId: z.union([z.string(), z.int()]).nullish() }).nullish(),
});

export const lambdaEvent = z.object({
  eventSourceArn: z.string().nullish(),
  bootstrapServers: z.string().max(65_536).nullish(),
  records: z.record(z.string(), z.array(lambdaRecord)),
});

/** Its key and its value are in Base64. */
export interface KafkaRecord extends Omit<z.output<typeof lambdaRecord>, 'headers'> {
  readonly headers: readonly (readonly [
    name: string,
    value: Uint8Array | readonly number[] | null,
  ])[];
}

const carriedHeaders = z.array(z.tuple([z.string(), base64]));

/** An event for each record. The same record always gives the same event, so a retry is known. */
export function* eventsOfLambda(given: unknown, limits: EventLimits): Generator<MeshEvent> {
  const { records, ...origin } = validate(lambdaEvent, given, 'field', 'BAD_EVENT');
  // The servers need not come in the same order each time.
  const [server = 'unknown'] = origin.bootstrapServers?.split(',').sort() ?? [];
  const source = origin.eventSourceArn || `kafka://${server}`;
  for (const [index, record] of Object.values(records).flat().entries()) {
    try {
      const headers = (record.headers ?? []).flatMap((group) => Object.entries(group));
      const json = Buffer.from(JSON.stringify(eventOfRecord({ ...record, headers }, source)));
      yield parseEvent(json, limits);
    } catch (error) {
      throw atIndex(asRefusal(error, limits), index);
    }
  }
}

/** The headers of the record that an event was made from, in Lambda's form. */
export function lambdaHeadersOf(kafkaheaders: unknown): Record<string, number[] | null>[] {
  try {
    return carriedHeaders
      .parse(JSON.parse((kafkaheaders ?? '[]') as string))
      .map(([name, value]) => ({
        [name]: typeof value === 'string' ? [...Buffer.from(value, 'base64')] : null,
      }));
  } catch {
    throw new MeshError('BAD_EVENT', 'kafkaheaders must be a JSON list of [name, Base64] pairs');
  }
}

export function eventOfRecord(record: KafkaRecord, source: string) {
  const { topic, partition, offset, timestamp, key, value } = record;
  const headers = record.headers.map(
    ([name, bytes]) => [name, bytes && Buffer.from(bytes)] as const,
  );
  const header = (wanted: string) => headers.findLast(([name]) => name === wanted)?.[1]?.toString();
  const hasTime = typeof timestamp === 'number' && timestamp >= 0 && timestamp <= LAST_TIME_MS;
  return {
    specversion: '1.0',
    id: `${topic}:${partition}:${offset}`,
    source,
    type: 'kafka.record',
    subject: topic,
    time: hasTime ? new Date(timestamp).toISOString() : undefined,
    ...(key && keyAttributes(key)),
    kafkapartition: partition,
    // An attribute's integers have only 32 bits.
    kafkaoffset: String(offset),
    kafkaheaders:
      headers.length > 0
        ? asciiJson(headers.map(([name, bytes]) => [name, bytes?.toString('base64') ?? null]))
        : undefined,
    kafkaschemaid: record.valueSchemaMetadata?.schemaId?.toString(),
    ...traceFields(traceOf(header('traceparent'), header('tracestate'))),
    data_base64: value ?? undefined,
  };
}

/** A key that no attribute can hold, such as a framed one, stays in Base64. */
function keyAttributes(key: string): { partitionkey: string; kafkakeyencoding?: 'base64' } {
  const bytes = Buffer.from(key, 'base64');
  const text = bytes.toString();
  return isUtf8(bytes) && toAttributeText(text) === text
    ? { partitionkey: text }
    : { partitionkey: key, kafkakeyencoding: 'base64' };
}

/** A header's name may hold characters that an attribute may not. */
function asciiJson(value: unknown): string {
  return JSON.stringify(value).replace(/[^ -~]/g, escapeOf);
}
