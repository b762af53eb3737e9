import { hasCode } from '../../../model/errors.js';
import { eventOfAttributes, eventOfFrame, isFrame } from '../../../model/event/frame.js';
import {
  attributesOf,
  type Digest,
  type MeshEvent,
  parseEvent,
  UNLIMITED,
} from '../../../model/event/index.js';
import { eventOfRecord } from '../../../model/event/kafka.js';
import { asBuffer } from '../../../model/json/text.js';
import { traceFields, traceOf } from '../../../model/trace.js';
import type { BrokerPlace, BrokerRecord, NewRecord } from '../../../storage/ports/index.js';
import type { Note, NotedEvent } from './batch.js';

// Events as a broker's records. We write CloudEvents' Kafka binding in structured mode, which keeps
// every byte, and read whatever others write.

const STRUCTURED = [
  'content-type',
  Buffer.from('application/cloudevents+json; charset=UTF-8'),
] as const;
/** What the mesh keeps beside a dead letter or a replay, as JSON. */
const NOTE_HEADER = 'actormesh-note-v1';
const ATTRIBUTE_PREFIX = 'ce_';
/** A key this long may be a shortened one. */
const SHORTENED_KEY_LENGTH = 100;

export function toRecord(
  { json, key, trace, note, digest }: NotedEvent,
  timeMs: number,
): NewRecord {
  const wholeKey =
    key !== null && key.length >= SHORTENED_KEY_LENGTH
      ? String(attributesOf(json).partitionkey)
      : key;
  const texts = {
    ...traceFields(trace),
    ...(note && { [NOTE_HEADER]: JSON.stringify({ note, digest }) }),
  };
  return {
    timeMs,
    key: wholeKey === null ? null : Buffer.from(wholeKey),
    value: json,
    headers: [
      STRUCTURED,
      ...Object.entries(texts).map(([name, text]) => [name, Buffer.from(text)] as const),
    ],
  };
}

/** A record that is no valid CloudEvent is not lost: it becomes the data of one. */
export function fromRecord(record: BrokerRecord, place: BrokerPlace): NotedEvent {
  const headers = new Map(
    record.headers.map(([name, bytes]) => [name, bytes && asBuffer(bytes).toString()]),
  );
  const event = cloudEventIn(record, headers) ?? plainEventOf(record, place);
  const trace = traceOf(headers.get('traceparent'), headers.get('tracestate')) ?? event.trace;
  return { ...event, trace, ...noteIn(headers.get(NOTE_HEADER)) };
}

function cloudEventIn(
  { value }: BrokerRecord,
  headers: Map<string, string | null>,
): MeshEvent | undefined {
  const body = asBuffer(value ?? new Uint8Array());
  try {
    if (/^application\/cloudevents(?:\+json|;|$)/i.test(headers.get('content-type') ?? ''))
      return parseEvent(body, UNLIMITED);
    if (headers.has(`${ATTRIBUTE_PREFIX}specversion`)) {
      const attributes = [...headers].flatMap(([name, text]) => {
        const isAttribute = name.startsWith(ATTRIBUTE_PREFIX) || name === 'content-type';
        const attribute =
          name === 'content-type' ? 'datacontenttype' : name.slice(ATTRIBUTE_PREFIX.length);
        return isAttribute && text !== null ? [[attribute, text] as const] : [];
      });
      return eventOfAttributes(attributes, body, UNLIMITED);
    }
    // EventMesh writes frames, and reads structured events too, with no header to say so.
    if (isFrame(body)) return eventOfFrame(body, UNLIMITED);
    return body.includes('"specversion"') ? parseEvent(body, UNLIMITED) : undefined;
  } catch (error) {
    if (hasCode(error, 'INVALID_EVENT')) return undefined;
    throw error;
  }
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
    const { note, digest } = JSON.parse(text) as { note: Note; digest: readonly number[] };
    return typeof note.subscriptionId === 'string' && digest.length === 2
      ? { note, digest: digest as Digest, expiresAtMs: null }
      : undefined;
  } catch {
    return undefined;
  }
}
