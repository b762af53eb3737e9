import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { toJson } from '../../../lib/json/numbers.js';
import type { Attributes } from '../../../model/event/attribute-map.js';
import { attributesOf, type EventLimits, withAttributes } from '../../../model/event/index.js';
import {
  type AddressedEvent,
  type BodyType,
  bodyTypeOf,
  eventOfJson,
  eventOfMessage,
  messageOfEvent,
  withTopic,
} from '../../../model/eventmesh/message.js';
import { validFields } from '../../../model/validate.js';
import { concat, parseJson } from '../../json.js';
import type { TcpFrame } from './codec.js';

const texts = z.record(z.string(), z.string()).nullish();
const messageSchema = z.object({
  topic: z.string().nullish(),
  properties: texts,
  headers: texts,
  body: z.string(),
});

/** The members of a message, as changes that remove the attributes of those names. */
const NO_MESSAGE_MEMBERS = { topic: null, properties: null, headers: null, body: null };

export interface FrameBody {
  readonly type: BodyType;
  readonly bytes: string | Uint8Array;
}

export function typeOf({ header }: TcpFrame): BodyType {
  const named = header.properties?.protocoltype;
  return bodyTypeOf(typeof named === 'string' ? named : undefined);
}

/** As in EventMesh, the header's properties become attributes. */
export function eventIn(frame: TcpFrame, limits: EventLimits): AddressedEvent {
  const { header, body } = frame;
  const type = typeOf(frame);
  const given = Object.entries(header.properties ?? {})
    .filter(([, value]) => value !== null)
    .map(([name, value]) => [name, typeof value === 'string' ? value : toJson(value)] as const);
  const own = { ...Object.fromEntries(given), protocoltype: type, protocoldesc: 'tcp' };
  if (type === 'cloudevents') {
    const changesFor = (attributes: Attributes) =>
      wasBothForms(attributes) ? { ...NO_MESSAGE_MEMBERS, ...own } : own;
    return eventOfJson(body, changesFor, limits);
  }
  const message = validFields(messageSchema, parseJson(body, 'the message'));
  const datacontenttype = message.headers?.datacontenttype;
  return eventOfMessage(
    {
      topic: message.topic ?? '',
      content: message.body,
      attributes: { ...message.properties, ...own, ...(datacontenttype && { datacontenttype }) },
      defaults: { id: header.seq ?? randomUUID() },
    },
    limits,
  );
}

/** A client that builds on an event from `pushBody` takes the message's members for extensions. */
function wasBothForms(attributes: Attributes): boolean {
  return Object.keys(NO_MESSAGE_MEMBERS).every((name) => name in attributes);
}

export function bodyAs(type: BodyType, json: Uint8Array, topic: string): FrameBody {
  return {
    type,
    bytes: type === 'cloudevents' ? withTopic(json, topic) : messageText(json, topic),
  };
}

/**
 * A subscriber reads only one of the two forms, and never says which. Between TCP clients it is the
 * publisher's, as in EventMesh. Any other event gets the members of both, so that either can read it.
 */
export function pushBody(json: Uint8Array, topic: string): FrameBody {
  const { protocoldesc, protocoltype } = attributesOf(json);
  const type = protocoltype === 'eventmeshmessage' ? protocoltype : 'cloudevents';
  if (protocoldesc === 'tcp') return bodyAs(type, json, topic);
  const event = withAttributes(withTopic(json, topic), NO_MESSAGE_MEMBERS);
  return { type, bytes: concat([event.subarray(0, -1), ',', messageText(json, topic).slice(1)]) };
}

/** The Java client parses the body of a response before it looks at the code. */
export function failureBody(type: BodyType): FrameBody {
  const event = { specversion: '1.0', id: randomUUID(), source: '/', type: 'eventmesh.failure' };
  return { type, bytes: type === 'cloudevents' ? JSON.stringify(event) : '{}' };
}

function messageText(json: Uint8Array, topic: string): string {
  const { content, properties: all } = messageOfEvent(json, topic);
  const { datacontenttype, ...properties } = all;
  return JSON.stringify({ topic, properties, headers: { datacontenttype }, body: content });
}
