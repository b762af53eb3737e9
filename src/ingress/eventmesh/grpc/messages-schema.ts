import { randomUUID } from 'node:crypto';
import { asBuffer } from '../../../lib/json/text.js';
import type { EventLimits } from '../../../model/event/index.js';
import {
  type AddressedEvent,
  bodyTypeOf,
  eventOfJson,
  eventOfMessage,
  idsOf,
  messageOfEvent,
  type Properties,
  withoutBlanks,
  withTopic,
} from '../../../model/eventmesh/message.js';
import { validFields } from '../../../model/validate.js';
import { credentialOf } from '../common/caller.js';
import { itemsSchema } from '../common/items.js';
import type { ProtoSchema, ResponseStatus } from './schema.js';

// Schema B, which has a message of its own for each purpose.

type Texts<Name extends string> = Readonly<Partial<Record<Name, string>>>;

type RequestHeader = Texts<
  | 'env'
  | 'idc'
  | 'ip'
  | 'pid'
  | 'sys'
  | 'username'
  | 'password'
  | 'language'
  | 'protocolType'
  | 'protocolVersion'
>;

interface RequestBase extends Texts<'consumerGroup'> {
  readonly header?: RequestHeader;
}

interface SimpleMessage
  extends
    RequestBase,
    Texts<'producerGroup' | 'topic' | 'content' | 'ttl' | 'uniqueId' | 'seqNum' | 'tag'> {
  readonly properties?: Properties;
}

interface BatchMessage extends SimpleMessage {
  readonly messageItem?: readonly SimpleMessage[];
}

interface SubscriptionMessage extends RequestBase, Texts<'url'> {
  readonly subscriptionItems?: readonly unknown[];
  readonly reply?: SimpleMessage;
}

function eventIn(message: SimpleMessage, limits: EventLimits): AddressedEvent {
  const { header = {}, topic = '', content = '', ttl, tag } = message;
  const { env, idc, ip, pid, sys, username, language } = header;
  const protocoltype = bodyTypeOf(header.protocolType);
  const own = withoutBlanks({
    ...{ env, idc, ip, pid, sys, username, language, ttl, tag, protocoltype },
    protocoldesc: 'grpc',
    protocolversion: header.protocolVersion,
    producergroup: message.producerGroup,
    uniqueid: message.uniqueId,
    seqnum: message.seqNum,
  });
  const attributes = { ...message.properties, ...own };
  if (protocoltype === 'eventmeshmessage')
    return eventOfMessage(
      { topic, content, attributes, defaults: { id: own.seqnum ?? randomUUID() } },
      limits,
    );
  const parsed = eventOfJson(
    Buffer.from(content),
    (present) =>
      Object.fromEntries(
        Object.entries(attributes).filter(([name]) => name in own || !(name in present)),
      ),
    limits,
  );
  return { event: parsed.event, topic: topic || parsed.topic };
}

/** The content is a whole CloudEvent if its publisher or its reader has named that type. */
function messageOf(json: Uint8Array, topic: string, { header }: RequestBase): SimpleMessage {
  const { content, properties } = messageOfEvent(json, topic);
  const isWhole = [properties.protocoltype, header?.protocolType].includes('cloudevents');
  const { sequence, unique } = idsOf(properties);
  return {
    header: { protocolType: isWhole ? 'cloudevents' : 'eventmeshmessage', protocolVersion: '1.0' },
    producerGroup: properties.producergroup,
    topic,
    content: isWhole ? asBuffer(withTopic(json, topic)).toString() : content,
    ttl: properties.ttl,
    uniqueId: unique,
    seqNum: sequence,
    tag: properties.tag,
    properties: isWhole
      ? { ...properties, contenttype: 'application/cloudevents+json' }
      : properties,
  };
}

/** The Go SDK copies the push's header into a reply of any text, so its type cannot be trusted. */
function replyIn({ header, reply }: SubscriptionMessage, limits: EventLimits): AddressedEvent {
  const isWhole = header?.protocolType === 'cloudevents' && header.language !== undefined;
  return eventIn(
    { ...reply, header: { ...header, protocolType: isWhole ? 'cloudevents' : undefined } },
    limits,
  );
}

const response = ({ code, message }: ResponseStatus) => ({
  respCode: String(code),
  respMsg: message,
  respTime: String(Date.now()),
});

/** Without a topic and ids, clients recognize it as a status. */
const notice = (status: ResponseStatus) => ({ content: JSON.stringify(response(status)) });

export const messagesSchema: ProtoSchema = {
  file: 'eventmesh-messages.proto',
  packageName: 'eventmesh.common.protocol.grpc',
  senderOf: ({ header = {}, consumerGroup = '', properties, messageItem }: BatchMessage) => ({
    credential: credentialOf((properties ?? messageItem?.[0]?.properties)?.token, header.password),
    group: consumerGroup,
    process: [header.ip, header.pid].join(' '),
    // The Go SDK writes its ttl in seconds.
    ttlUnitMs: header.language === 'GO' ? 1000 : 1,
  }),
  eventIn,
  itemField: 4,
  *eventsIn(batch, limits) {
    const { header, producerGroup, topic } = batch.head as BatchMessage;
    for (const { messageItem = [] } of batch.parts() as Iterable<BatchMessage>)
      for (const item of messageItem)
        yield eventIn({ header, producerGroup, topic, ...item }, limits);
  },
  subscriptionIn: ({ url = '', subscriptionItems = [] }: SubscriptionMessage) => ({
    url,
    items: validFields(itemsSchema, subscriptionItems),
  }),
  isReply: ({ reply }: SubscriptionMessage) => reply !== undefined,
  replyIn,
  // Go's heartbeats do not say which topics are streamed, and it ignores a call to subscribe again.
  streamedIn: () => [],
  response,
  noReply: notice,
  notice,
  messageOf,
};
