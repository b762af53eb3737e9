import { randomUUID } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { z } from 'zod';
import { JsonNumber } from '../../../lib/json/numbers.js';
import { MeshError } from '../../../model/errors.js';
import type { EventLimits } from '../../../model/event/index.js';
import {
  type AddressedEvent,
  bodyTypeOf,
  eventOfJson,
  eventOfMessage,
  type Properties,
  withoutBlanks,
} from '../../../model/eventmesh/message.js';
import { validFields } from '../../../model/validate.js';
import { parseJson } from '../../json.js';

/** The headers in which a client describes itself. As in EventMesh, they become attributes. */
const SENDER_HEADERS = [
  'env',
  'idc',
  'ip',
  'pid',
  'sys',
  'username',
  'language',
  'protocolversion',
];

const optional = z
  .union([z.string(), z.number(), z.instanceof(JsonNumber)])
  .transform(String)
  .nullish();
/** These become attributes, and a sequence number may have 64 bits. */
const EXACT_MEMBERS = new Set(['bizSeqNo', 'tag']);
const extensions = z.record(z.string(), z.string());
const batch = z.array(
  z.object({
    topic: z.string(),
    msg: z.string(),
    bizSeqNo: optional,
    tag: optional,
    ttl: optional,
  }),
);

export function senderOf(headers: IncomingHttpHeaders): Properties {
  return withoutBlanks(Object.fromEntries(SENDER_HEADERS.map((name) => [name, headers[name]])));
}

/** The form of one request in the code style. */
export class Form {
  readonly #fields: URLSearchParams;
  readonly #headers: IncomingHttpHeaders;
  readonly #limits: EventLimits;

  constructor(body: Buffer, headers: IncomingHttpHeaders, limits: EventLimits) {
    this.#fields = new URLSearchParams(body.toString());
    this.#headers = headers;
    this.#limits = limits;
  }

  text(name: string): string {
    const value = this.#fields.get(name);
    if (value === null) throw new MeshError('INVALID_REQUEST', `missing field '${name}'`);
    return value;
  }

  json<T>(name: string, schema: z.ZodType<T>): T {
    return validFields(schema, parseJson(this.text(name), `the field '${name}'`, EXACT_MEMBERS));
  }

  /** The codes differ in what they call the topic and the content. */
  event(topicField: string, contentField: string): AddressedEvent {
    const fields = this.#fields;
    const type = bodyTypeOf(this.#headers.protocoltype?.toString());
    const named = ['producergroup', 'bizseqno', 'uniqueid', 'ttl', 'tag'];
    const attributes = {
      ...(fields.get('extFields') ? this.json('extFields', extensions) : {}),
      ...withoutBlanks(Object.fromEntries(named.map((name) => [name, fields.get(name)]))),
    };
    if (type === 'eventmeshmessage')
      return this.#message(this.text(topicField), this.text(contentField), attributes);
    const changes = { ...attributes, protocoltype: type, protocoldesc: 'http' };
    return eventOfJson(Buffer.from(this.text(contentField)), () => changes, this.#limits);
  }

  *events(): Generator<AddressedEvent> {
    bodyTypeOf(this.#headers.protocoltype?.toString());
    const producergroup = this.#fields.get('producerGroup');
    for (const { topic, msg, bizSeqNo, tag, ttl } of this.json('contents', batch))
      yield this.#message(
        topic,
        msg,
        withoutBlanks({ producergroup, bizseqno: bizSeqNo, tag, ttl }),
      );
  }

  #message(topic: string, content: string, own: Properties): AddressedEvent {
    const attributes = {
      ...own,
      ...senderOf(this.#headers),
      protocoltype: 'eventmeshmessage',
      protocoldesc: 'http',
    };
    const defaults = { id: own.bizseqno ?? randomUUID() };
    return eventOfMessage({ topic, content, attributes, defaults }, this.#limits);
  }
}
