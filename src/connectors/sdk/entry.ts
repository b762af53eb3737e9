import { parse } from 'lossless-json';
import type { Delivery } from '../../client/index.js';
import { messageOf } from '../../lib/errors.js';
import { asBuffer } from '../../lib/json/text.js';
import type { Attributes } from '../../model/event/attribute-map.js';
import { attributesOf, bodyOf, splitMembers, UNLIMITED } from '../../model/event/index.js';
import { traceFields, traceOf } from '../../model/trace.js';
import { Refused } from './errors.js';

/** An event for a sink to write. Nothing of it is parsed until it is asked for. */
export class SinkEntry {
  readonly delivery: Delivery;
  #attributes: Attributes | undefined;

  constructor(delivery: Delivery) {
    this.delivery = delivery;
  }

  /** The whole event as JSON, on one line. */
  get text(): string {
    return this.delivery.raw;
  }

  get attributes(): Attributes {
    return (this.#attributes ??= attributesOf(Buffer.from(this.text)));
  }

  get key(): string | undefined {
    return this.attributes.partitionkey?.toString();
  }

  /** The trace context to pass on, as headers. Empty if there is none. */
  get trace(): { traceparent?: string; tracestate?: string } {
    return traceFields(traceOf(this.delivery.traceparent, this.delivery.tracestate));
  }

  /** The data alone: JSON as its text, text as UTF-8, and bytes as they are. */
  body(): Buffer {
    return bodyOf(Buffer.from(this.text));
  }

  /** The data as a value. Each number is a `LosslessNumber`, and binary data a Buffer. */
  data(): unknown {
    const members = splitMembers(Buffer.from(this.text), UNLIMITED);
    const data = members.get('data');
    if (!data) return members.has('data_base64') ? this.body() : undefined;
    try {
      return parse(asBuffer(data).toString());
    } catch (cause) {
      throw new Refused(`the data cannot be read: ${messageOf(cause)}`, { cause });
    }
  }
}
