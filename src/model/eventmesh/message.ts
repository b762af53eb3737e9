import { JsonError } from '../../lib/json/json-error.js';
import { asBuffer, openJson, readValue } from '../../lib/json/text.js';
import { MeshError } from '../errors.js';
import type { Attributes } from '../event/attribute-map.js';
import { JSON_MEDIA_TYPE } from '../event/binary.js';
import {
  attributesOf,
  type EventLimits,
  type MeshEvent,
  parseEvent,
  splitMembers,
  UNLIMITED,
  withAttributes,
} from '../event/index.js';
import { checkAttributeName } from '../event/layout.js';

// What EventMesh's released clients send and expect, to and from CloudEvents.

/** The values of `protocoltype` that have a wire format. */
export type BodyType = 'eventmeshmessage' | 'cloudevents';

export type Properties = Record<string, string>;

/** An event, and the topic that it named. */
export interface AddressedEvent {
  readonly topic: string;
  readonly event: MeshEvent;
}

/** Clients put these among an event's attributes. They are for the gate, and are never stored. */
const CREDENTIALS = ['passwd', 'token'];
/** A client that copies attributes as text leaves these empty, which CloudEvents does not allow. */
const ABSENT_IF_EMPTY = new Set(['id', 'source', 'type', 'time', 'dataschema', 'datacontenttype']);

/** Clients leave a field out, or send it as null or empty. */
export function withoutBlanks(
  fields: Record<string, string | string[] | null | undefined>,
): Properties {
  return Object.fromEntries(
    Object.entries(fields).flatMap(([name, value]) => (value ? [[name, value.toString()]] : [])),
  );
}

export function bodyTypeOf(protocolType: string | undefined): BodyType {
  if (!protocolType || protocolType === 'eventmeshmessage') return 'eventmeshmessage';
  if (protocolType === 'cloudevents') return protocolType;
  const cause =
    protocolType === 'openmessage'
      ? 'openmessage is not supported, since EventMesh defines no wire format for it'
      : 'is unknown';
  throw new MeshError(
    'NOT_SUPPORTED',
    `protocoltype ${cause}; use eventmeshmessage or cloudevents`,
  );
}

/**
 * `id` and the rest of `defaults` count unless `attributes` has its own. Text comes out again
 * exactly as it went in, whatever its content type says.
 */
export function eventOfMessage(
  message: {
    readonly topic: string;
    readonly content: string | Uint8Array | undefined;
    readonly attributes: Attributes;
    readonly defaults: Properties & { readonly id: string };
  },
  limits: EventLimits,
): AddressedEvent {
  const { topic, content, defaults } = message;
  const attributes: Record<string, Attributes[string]> = {
    specversion: '1.0',
    source: '/',
    type: 'eventmeshmessage',
    ...(typeof content === 'string' && { datacontenttype: 'text/plain' }),
    ...defaults,
  };
  for (const [name, value] of Object.entries(message.attributes)) {
    checkAttributeName(name);
    if (CREDENTIALS.includes(name) || (value === '' && ABSENT_IF_EMPTY.has(name))) continue;
    attributes[name] = value;
  }
  if (topic !== '') attributes.subject = topic;
  const data = dataMember(content, String(attributes.datacontenttype), limits);
  const json = `${JSON.stringify(attributes).slice(0, -1)}${data}}`;
  return { topic, event: parseEvent(Buffer.from(json), limits) };
}

function dataMember(content: string | Uint8Array | undefined, type: string, limits: EventLimits) {
  if (content === undefined) return '';
  if (typeof content === 'string' && !JSON_MEDIA_TYPE.test(type))
    return `,"data":${JSON.stringify(content)}`;
  const bytes = typeof content === 'string' ? Buffer.from(content) : asBuffer(content);
  return JSON_MEDIA_TYPE.test(type) && staysAsJson(bytes, limits)
    ? `,"data":${bytes.toString()}`
    : `,"data_base64":"${bytes.toString('base64')}"`;
}

/** An event is one line, so JSON with line breaks, like text that is no JSON, must go as bytes. */
function staysAsJson(bytes: Buffer, { nesting }: EventLimits): boolean {
  try {
    return readValue(openJson(bytes, nesting), 1).length === bytes.length;
  } catch (error) {
    if (error instanceof JsonError) return false;
    throw error;
  }
}

/** A CloudEvent in JSON, whose `subject` is its topic. A change of null removes an attribute. */
export function eventOfJson(
  json: Uint8Array,
  changesFor: (attributes: Attributes) => Record<string, string | null>,
  limits: EventLimits,
): AddressedEvent {
  const given = parseEvent(json, limits).json;
  const attributes = attributesOf(given);
  const changes = changesFor(attributes);
  for (const name of CREDENTIALS) changes[name] = null;
  const event = parseEvent(withAttributes(given, changes), limits);
  return { topic: String(attributes.subject ?? ''), event };
}

/** Released clients read the topic from `subject`, so any other subject moves to `emsubject`. */
export function withTopic(json: Uint8Array, topic: string): Uint8Array {
  const { subject = null } = attributesOf(json);
  if (subject === topic) return json;
  return withAttributes(json, { subject: topic, emsubject: subject });
}

/** Unlike `bodyOf`, it leaves JSON its spaces. Undefined if the event has no data. */
export function contentOf(json: Uint8Array, { datacontenttype }: Attributes): Buffer | undefined {
  const members = splitMembers(json, UNLIMITED);
  const base64 = stringIn(members.get('data_base64'));
  if (base64 !== undefined) return Buffer.from(base64, 'base64');
  const data = members.get('data');
  const isJson = datacontenttype === undefined || JSON_MEDIA_TYPE.test(String(datacontenttype));
  const text = isJson ? undefined : stringIn(data);
  return text === undefined ? data && asBuffer(data) : Buffer.from(text);
}

function stringIn(json: Uint8Array | undefined): string | undefined {
  return json?.[0] === 0x22 ? (JSON.parse(asBuffer(json).toString()) as string) : undefined;
}

/** EventMesh's own kind of event. Its properties are the attributes, so a reply can copy them. */
export function messageOfEvent(json: Uint8Array, topic: string) {
  const attributes = attributesOf(withTopic(json, topic));
  const properties = Object.entries(attributes)
    .filter(([name]) => name !== 'specversion' && name !== 'subject')
    .map(([name, value]) => [name, String(value)] as const);
  const content = contentOf(json, attributes)?.toString() ?? '';
  return { topic, content, properties: Object.fromEntries(properties) };
}

/** The two ids by which clients know a message. An event that came another way has only its `id`. */
export function idsOf(attributes: Attributes): { sequence: string; unique: string } {
  const { seqnum, bizseqno, uniqueid, id } = attributes;
  const firstOf = (...values: unknown[]) => String(values.find(Boolean));
  return { sequence: firstOf(seqnum, bizseqno, id), unique: firstOf(uniqueid, id) };
}
