import { createHmac } from 'node:crypto';
import { asBuffer } from '../../lib/json/text.js';
import { idsOf, messageOfEvent, withTopic } from './message.js';

// What EventMesh posts to its subscribers' URLs, and what they answer.

export interface WebhookPush {
  readonly headers: Record<string, string>;
  readonly body: Uint8Array;
}

/** The values of `protocoltype` whose publishers sent only the content. */
const BARE_TYPES = new Set(['eventmeshmessage', 'http']);

/** The form of EventMesh 1.x. Its `content` is what the publisher sent: a text, or a CloudEvent. */
export function formPush(json: Uint8Array, topic: string, deliveryId: string): WebhookPush {
  const { content, properties } = messageOfEvent(json, topic);
  const { protocoltype = '', datacontenttype = 'application/json' } = properties;
  const isBare = BARE_TYPES.has(protocoltype);
  const { sequence, unique } = idsOf(properties);
  const form = new URLSearchParams({
    content: isBare ? content : asBuffer(withTopic(json, topic)).toString(),
    bizseqno: sequence,
    uniqueId: unique,
    randomNo: deliveryId,
    topic,
    extFields: JSON.stringify(properties),
  });
  const headers = {
    'content-type': 'application/x-www-form-urlencoded; charset=utf-8',
    language: 'JAVA',
    version: '1.0',
    eventmeshcluster: 'actormesh',
    eventmeship: '',
    eventmeshenv: '',
    eventmeshidc: '',
    protocoltype: isBare ? protocoltype : 'cloudevents',
    protocolversion: '1.0',
    protocoldesc: 'http',
    // An attribute may hold characters that a header may not.
    contenttype: isBare ? datacontenttype.replace(/[^ -~]/g, '?') : 'application/cloudevents+json',
  };
  return { headers, body: Buffer.from(form.toString()) };
}

/** The form of EventMesh 2's bridge: the event itself, signed if the subscriber gave a secret. */
export function bridgePush(
  json: Uint8Array,
  { id, timeMs, secret }: { id: string; timeMs: number; secret: string | undefined },
): WebhookPush {
  const headers = {
    'content-type': 'application/cloudevents+json; charset=utf-8',
    'x-em-delivery-id': id,
    'x-em-timestamp': String(timeMs),
    ...(secret && { 'x-em-signature': createHmac('sha256', secret).update(json).digest('hex') }),
  };
  return { headers, body: json };
}

/** The `retCode` in a subscriber's answer to a form, if it has one. */
export function retCodeOf(answer: string): unknown {
  try {
    return (JSON.parse(answer) as { retCode?: unknown } | null)?.retCode;
  } catch {
    return undefined;
  }
}
