import { isUtf8 } from 'node:buffer';
import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { MeshError } from '../../../model/errors.js';
import type { Attributes } from '../../../model/event/attribute-map.js';
import { attributesOf, type EventLimits } from '../../../model/event/index.js';
import { timestampMs } from '../../../model/event/timestamp.js';
import {
  bodyTypeOf,
  contentOf,
  eventOfMessage,
  idsOf,
  withTopic,
} from '../../../model/eventmesh/message.js';
import { validFields } from '../../../model/validate.js';
import { parseJson } from '../../json.js';
import { credentialOf } from '../common/caller.js';
import { itemsSchema } from '../common/items.js';
import type { ProtoSchema, ResponseStatus } from './schema.js';

// Schema A, in which every request and response is a CloudEvent.

interface Timestamp {
  readonly seconds?: number;
  readonly nanos?: number;
}

interface AttributeValue {
  readonly ceBoolean?: boolean;
  readonly ceInteger?: number;
  readonly ceString?: string;
  readonly ceBytes?: Buffer;
  readonly ceUri?: string;
  readonly ceUriRef?: string;
  readonly ceTimestamp?: Timestamp;
}

interface ProtoCloudEvent {
  readonly id?: string;
  readonly source?: string;
  readonly specVersion?: string;
  readonly type?: string;
  readonly attributes?: Readonly<Partial<Record<string, AttributeValue>>>;
  readonly binaryData?: Buffer;
  readonly textData?: string;
  readonly protoData?: { readonly type_url?: string; readonly value?: Buffer };
}

interface CloudEventBatch {
  readonly events?: readonly ProtoCloudEvent[];
}

const STREAM_URL = 'grpc_stream';
const heartbeatItems = z.array(z.object({ topic: z.string(), url: z.string().nullish() }));

const textOf = ({ attributes }: ProtoCloudEvent, name: string) =>
  attributes?.[name]?.ceString ?? '';

function fromTimestamp({ seconds = 0, nanos = 0 }: Timestamp): string {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime()))
    throw new MeshError('INVALID_EVENT', 'a timestamp is out of range');
  const fraction = `.${String(nanos).padStart(9, '0')}`.replace(/\.?0+$/, '');
  return date.toISOString().replace('.000', fraction);
}

function toTimestamp(time: string): AttributeValue {
  const [, whole = '', digits = '', zone = ''] = /^(.{19})(?:\.(\d+))?(.*)$/.exec(time) ?? [];
  const nanos = Number(digits.padEnd(9, '0').slice(0, 9));
  return { ceTimestamp: { seconds: timestampMs(whole + zone) / 1000, nanos } };
}

function fromValue(value: AttributeValue = {}): Attributes[string] {
  if (value.ceTimestamp) return fromTimestamp(value.ceTimestamp);
  const { ceString, ceInteger, ceBoolean, ceUri, ceUriRef, ceBytes } = value;
  return (
    ceString ?? ceInteger ?? ceBoolean ?? ceUri ?? ceUriRef ?? ceBytes?.toString('base64') ?? ''
  );
}

function toValue(name: string, value: Attributes[string]): AttributeValue {
  if (typeof value === 'number') return { ceInteger: value };
  if (typeof value === 'boolean') return { ceBoolean: value };
  if (name === 'time') return toTimestamp(value);
  return name === 'dataschema' ? { ceUri: value } : { ceString: value };
}

function eventIn(event: ProtoCloudEvent, limits: EventLimits, defaultTopic = '') {
  const { id = '', source = '', type = '', specVersion, textData, binaryData, protoData } = event;
  const attributes: Record<string, Attributes[string]> = {};
  for (const [name, value] of Object.entries(event.attributes ?? {}))
    if (name !== 'submessagetype') attributes[name] = fromValue(value);
  attributes.protocoltype = bodyTypeOf(textOf(event, 'protocoltype') || 'cloudevents');
  // Overwritten: a reply copies its request's, and `tcp` would limit the forms it is pushed in.
  attributes.protocoldesc = 'grpc-cloud-event';
  if (protoData) attributes.emprototype = protoData.type_url ?? '';
  else delete attributes.emprototype;
  return eventOfMessage(
    {
      topic: textOf(event, 'subject') || defaultTopic,
      content: textData ?? binaryData ?? protoData?.value,
      attributes: {
        id,
        source,
        type,
        ...attributes,
        ...(specVersion && { specversion: specVersion }),
      },
      defaults: { id: id || randomUUID() },
    },
    limits,
  );
}

/** A listener for EventMesh's messages reads only text, so whatever is text goes as text. */
function dataOf(content: Buffer | undefined, protoType: Attributes[string] | undefined) {
  if (protoType !== undefined)
    return { protoData: { type_url: String(protoType), value: content } };
  if (!content) return {};
  return isUtf8(content) ? { textData: content.toString() } : { binaryData: content };
}

function messageOf(json: Uint8Array, topic: string): ProtoCloudEvent {
  const all = attributesOf(withTopic(json, topic));
  const { id, source, type, specversion, emprototype, ...rest } = all;
  // Without these two, the Java client takes an event for the answer to its subscription.
  const { sequence: seqnum, unique: uniqueid } = idsOf(all);
  const attributes = Object.entries({ ...rest, seqnum, uniqueid }).map(
    ([name, value]) => [name, toValue(name, value)] as const,
  );
  return {
    id: String(id),
    source: String(source),
    type: String(type),
    specVersion: String(specversion),
    attributes: Object.fromEntries(attributes),
    ...dataOf(contentOf(json, all), emprototype),
  };
}

function response({ code, message }: ResponseStatus): ProtoCloudEvent {
  const nowMs = Date.now();
  const ceTimestamp = { seconds: Math.floor(nowMs / 1000), nanos: (nowMs % 1000) * 1e6 };
  return {
    attributes: {
      statuscode: { ceString: String(code) },
      responsemessage: { ceString: message },
      time: { ceTimestamp },
    },
  };
}

export const cloudEventsSchema: ProtoSchema = {
  file: 'eventmesh-cloudevents.proto',
  packageName: 'org.apache.eventmesh.cloudevents.v1',
  senderOf(request: ProtoCloudEvent & CloudEventBatch) {
    const text = (name: string) => textOf(request.events?.[0] ?? request, name);
    return {
      credential: credentialOf(text('token'), text('passwd')),
      group: text('consumergroup'),
      process: `${text('ip')} ${text('pid')}`,
      ttlUnitMs: 1,
    };
  },
  eventIn,
  itemField: 1,
  *eventsIn(batch, limits) {
    const topic = textOf((batch.head as CloudEventBatch).events?.[0] ?? {}, 'subject');
    for (const { events = [] } of batch.parts() as Iterable<CloudEventBatch>)
      for (const event of events) yield eventIn(event, limits, topic);
  },
  subscriptionIn(event: ProtoCloudEvent) {
    const url = textOf(event, 'url');
    const items = validFields(itemsSchema, parseJson(event.textData ?? '', 'text_data'));
    return { url: url === STREAM_URL ? '' : url, items };
  },
  isReply: (event) => textOf(event, 'submessagetype') === 'subscription_reply',
  replyIn: eventIn,
  streamedIn: ({ textData = '[]' }: ProtoCloudEvent) =>
    validFields(heartbeatItems, parseJson(textData, 'text_data')).flatMap(({ topic, url }) =>
      url === STREAM_URL ? topic : [],
    ),
  response,
  noReply: response,
  // On a stream the Java client parses the data as a list, and without one calls its listener.
  notice: (status) => ({
    attributes: {
      ...response(status).attributes,
      datacontenttype: { ceString: 'application/json' },
    },
    textData: '[]',
  }),
  messageOf,
};
