import { hash } from 'node:crypto';
import { splitMembers, UNLIMITED } from '../../../model/event/index.js';
import { checkWebhookSecret, signatureHeaders } from '../../../security/webhook-signature.js';
import { BadSetting, Refused, type Sink, type SinkEntry } from '../../index.js';
import {
  isDenied,
  isMisdirected,
  send,
  summaryOf,
  targetOf,
  withDeadline,
} from '../common/web/request.js';
import type { SinkConfig } from './settings.js';

/** The statuses that blame what was sent. */
const REFUSALS = new Set([400, 409, 413, 422, 431]);
const UNSUPPORTED_MEDIA_TYPE = 415;
/** What the HTTP binding of CloudEvents wants percent-encoded. */
const UNFIT_FOR_HEADER = /[^!-~]|["%]/gu;

export const openHttpSink: Sink<SinkConfig> = (config, context) => {
  const { format, secret, timeoutMs } = config;
  if (secret !== undefined) checkWebhookSecret(secret, 'config.secret');
  const secrets = secret === undefined ? [] : [secret];
  const target = targetOf(config.url, config.token);

  function failureOf(status: number, summary: string): Error {
    if (REFUSALS.has(status)) return new Refused(summary);
    // Only in binary mode is the media type the event's own.
    if (status === UNSUPPORTED_MEDIA_TYPE)
      return format === 'binary' ? new Refused(summary) : new BadSetting('format', summary);
    if (isDenied(status)) return new BadSetting([target.credential, 'secret'], summary);
    return isMisdirected(status) ? new BadSetting('url', summary) : new Error(summary);
  }

  return {
    concurrency: 16,
    write: (entry) =>
      withDeadline(context.signal, timeoutMs, async (signal) => {
        const { body, ...message } = format === 'binary' ? binaryOf(entry) : structuredOf(entry);
        const headers = {
          ...message.headers,
          ...target.headers,
          ...entry.trace,
          ...signatureHeaders({ id: deliveryIdOf(entry), timeMs: Date.now(), body }, secrets),
        };
        const response = await send(target.url, { method: 'POST', headers, body, signal });
        const summary = await summaryOf(response);
        if (!response.ok) throw failureOf(response.status, summary);
      }),
  };
};

/** The same for each attempt. An event's own id is unique only within its source. */
const deliveryIdOf = ({ text }: SinkEntry) => `msg_${hash('sha256', text).slice(0, 32)}`;

function structuredOf({ text }: SinkEntry) {
  const headers = { 'content-type': 'application/cloudevents+json; charset=utf-8' };
  return { headers, body: Buffer.from(text) };
}

function binaryOf(entry: SinkEntry) {
  const { datacontenttype = impliedTypeOf(entry), ...attributes } = entry.attributes;
  const headers: Record<string, string> = {};
  for (const [name, value] of Object.entries(attributes))
    headers[`ce-${name}`] = String(value).replace(UNFIT_FOR_HEADER, encodeURIComponent);
  if (datacontenttype !== undefined) {
    const type = String(datacontenttype);
    if (/[^ -~]/.test(type)) throw new Refused('"datacontenttype" must be ASCII to be a header');
    headers['content-type'] = type;
  }
  return { headers, body: entry.body() };
}

const impliedTypeOf = ({ text }: SinkEntry) =>
  splitMembers(Buffer.from(text), UNLIMITED).has('data') ? 'application/json' : undefined;
