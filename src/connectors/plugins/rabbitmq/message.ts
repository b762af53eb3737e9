import { randomUUID } from 'node:crypto';
import type { Message } from 'amqplib';
import { stringify } from 'lossless-json';
import { toAttributeText } from '../../../model/event/index.js';
import { traceFields, traceOf } from '../../../model/trace.js';
import { contentOf, type SourceRecord } from '../../index.js';

const LAST_TIME_SECONDS = Date.UTC(10_000, 0) / 1000 - 1;
const READABLE_TYPE = /json|^text\//i;
/** RabbitMQ's own, which may change from one delivery to the next. */
const BOOKKEEPING = /^x-(?:delivery|acquired)-count$/;

type TextProperty = 'messageId' | 'type' | 'contentType' | 'contentEncoding' | 'correlationId';
type AmqpProperties = Partial<Record<TextProperty, string>> & {
  timestamp?: number;
  headers?: Record<string, unknown>;
};

const asAttribute = (text: string | undefined) => (text ? toAttributeText(text) : undefined);

export function recordOf({ fields, properties, content }: Message): SourceRecord {
  const {
    messageId,
    type,
    contentType,
    contentEncoding,
    correlationId,
    timestamp,
    headers = {},
  } = properties as AmqpProperties;
  const stableHeaders = Object.entries(headers).filter(([name]) => !BOOKKEEPING.test(name));
  const isOpaque = contentType && !READABLE_TYPE.test(contentType);
  return {
    // A queue has no offsets. An id made from the content would turn two equal messages into one.
    id: asAttribute(messageId) ?? randomUUID(),
    key: fields.routingKey,
    subject: fields.routingKey,
    type: asAttribute(type),
    time:
      timestamp && timestamp <= LAST_TIME_SECONDS
        ? new Date(timestamp * 1000).toISOString()
        : undefined,
    extensions: {
      correlationid: asAttribute(correlationId),
      contentencoding: asAttribute(contentEncoding),
      amqpheaders:
        stableHeaders.length > 0
          ? asAttribute(stringify(Object.fromEntries(stableHeaders)))
          : undefined,
      ...traceFields(traceOf(headers.traceparent, headers.tracestate)),
    },
    ...(isOpaque ? { contentType: asAttribute(contentType), data: content } : contentOf(content)),
  };
}
