import { asBuffer } from '../../lib/json/text.js';
import { hasCode } from '../errors.js';
import { eventOfAttributes, eventOfFrame, isFrame } from './frame.js';
import { type MeshEvent, UNLIMITED } from './mesh-event.js';
import { parseEvent } from './structured.js';

// CloudEvents' Kafka binding. We write structured mode, which keeps every byte, and read whatever
// others write.

type Header = readonly [name: string, value: Uint8Array | null];

const STRUCTURED: Header = [
  'content-type',
  Buffer.from('application/cloudevents+json; charset=UTF-8'),
];
const ATTRIBUTE_PREFIX = 'ce_';

/** For a record whose value is an event's JSON. */
export function structuredHeaders(further: Readonly<Record<string, string>>): Header[] {
  return [
    STRUCTURED,
    ...Object.entries(further).map(([name, text]): Header => [name, Buffer.from(text)]),
  ];
}

export function headerTexts(headers: readonly Header[]): Map<string, string | null> {
  return new Map(headers.map(([name, bytes]) => [name, bytes && asBuffer(bytes).toString()]));
}

/** Undefined unless the record holds a valid one. */
export function cloudEventIn(
  value: Uint8Array | null,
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
