import { z } from 'zod';
import { asBuffer } from '../../../../lib/json/text.js';
import {
  attributesOf,
  type MeshEvent,
  parseEvent,
  UNLIMITED,
} from '../../../../model/event/index.js';
import { eventOfRecord } from '../../../../model/event/kafka.js';
import {
  cloudEventIn,
  headerTexts,
  structuredHeaders,
} from '../../../../model/event/kafka-binding.js';
import { traceFields, traceOf } from '../../../../model/trace.js';
import type { BrokerPlace, BrokerRecord, NewRecord } from '../../../../storage/ports/index.js';
import type { NotedEvent } from '../batch.js';

// Events as a broker's records, with what the mesh keeps beside them.

/** What the mesh keeps beside a dead letter, a replay or an event that is no retry, as JSON. */
const NOTE_HEADER = 'actormesh-note-v1';
/** A key this long may be a shortened one. */
const SHORTENED_KEY_LENGTH = 100;

const time = z.number().min(0).max(8.64e15);

/** Any producer can write that header. */
const noteHeader = z.object({
  digest: z.tuple([z.int().min(0), z.int().min(0)]),
  note: z
    .discriminatedUnion('kind', [
      z.object({ kind: z.literal('replay'), subscriptionId: z.string() }),
      z.object({
        kind: z.literal('dead'),
        topic: z.string(),
        partition: z.int(),
        offset: z.int(),
        storedAtMs: time.optional(),
        subscriptionId: z.string(),
        attempts: z.int(),
        reason: z.string(),
        atMs: time,
        replaced: z.record(z.string(), z.union([z.string(), z.int32(), z.boolean()])),
      }),
    ])
    .optional(),
});

export function toRecord(
  { json, key, trace, note, digest, isNoRetry }: NotedEvent,
  timeMs: number,
): NewRecord {
  const wholeKey =
    key !== null && key.length >= SHORTENED_KEY_LENGTH
      ? String(attributesOf(json).partitionkey)
      : key;
  const texts = {
    ...traceFields(trace),
    ...((note || isNoRetry) && { [NOTE_HEADER]: JSON.stringify({ note, digest }) }),
  };
  return {
    timeMs,
    key: wholeKey === null ? null : Buffer.from(wholeKey),
    value: json,
    headers: structuredHeaders(texts),
  };
}

/** A record that is no valid CloudEvent is not lost: it becomes the data of one. */
export function fromRecord(record: BrokerRecord, place: BrokerPlace): NotedEvent {
  const headers = headerTexts(record.headers);
  const event = cloudEventIn(record.value, headers) ?? plainEventOf(record, place);
  const trace = traceOf(headers.get('traceparent'), headers.get('tracestate')) ?? event.trace;
  return { ...event, trace, ...noteIn(headers.get(NOTE_HEADER)) };
}

function plainEventOf(
  { offset, timeMs, key, value, headers }: BrokerRecord,
  { topic, partition }: BrokerPlace,
): MeshEvent {
  const base64 = (bytes: Uint8Array | null) => bytes && asBuffer(bytes).toString('base64');
  const record = {
    topic: topic.name,
    partition,
    offset,
    timestamp: timeMs,
    key: base64(key),
    value: base64(value),
    headers,
  };
  return parseEvent(
    Buffer.from(JSON.stringify(eventOfRecord(record, `/topics/${topic.name}`))),
    UNLIMITED,
  );
}

function noteIn(text: string | null | undefined): Partial<NotedEvent> | undefined {
  if (!text) return undefined;
  try {
    const fields = noteHeader.parse(JSON.parse(text));
    return fields.note ? { ...fields, expiresAtMs: null } : fields;
  } catch {
    return undefined;
  }
}
