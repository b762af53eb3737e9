import { hash } from 'node:crypto';
import type { DecodedField } from '../framing/lambda/decoders.js';
import type { JsonValue } from '../framing/schema.js';
import { withoutSpace } from '../lib/json/text.js';
import { MeshError } from '../model/errors.js';
import { type Framing, OWN_REGISTRY } from '../model/framing.js';

/** One event's data as JSON. A schema can make a great deal of text from very few bytes. */
const DATA_BYTES_MAX = 8 * 1024 * 1024;

/** Returns the function that gives the `dataschema` of what was decoded with this framing. */
export function schemaNamer(framing: Framing): (content: DecodedField) => string | undefined {
  if ('schema' in framing) {
    const name = `urn:actormesh:schema:sha256:${hash('sha256', framing.schema)}`;
    return ({ messageType }) => withType(name, messageType);
  }
  if (!('format' in framing)) return () => undefined;
  const registry = `urn:actormesh:schema:${framing.registry ?? OWN_REGISTRY}`;
  return ({ id, guid, uuid, messageType }) => {
    const identity = guid ? `guid:${guid}` : uuid ? `uuid:${uuid}` : `id:${id ?? ''}`;
    return withType(`${registry}:${identity}`, messageType);
  };
}

function withType(schema: string, messageType: string | undefined): string {
  return messageType === undefined ? schema : `${schema}#${encodeURIComponent(messageType)}`;
}

/** It is measured first, since a string that is too large for the heap can end the process. */
export function textOf({ value, json }: DecodedField): string | Uint8Array {
  if (roomAfter(value, DATA_BYTES_MAX) >= 0)
    return json === undefined ? JSON.stringify(value) : withoutSpace(Buffer.from(json));
  throw new MeshError('LIMIT_EXCEEDED', `its JSON would be longer than ${DATA_BYTES_MAX} bytes`);
}

/** Roughly, and it stops counting below 0. */
function roomAfter(value: JsonValue, room: number): number {
  if (typeof value === 'string') return room - value.length - 3;
  if (typeof value !== 'object' || value === null) return room - 2;
  let left = room - 3;
  if (Array.isArray(value)) {
    for (const item of value) if ((left = roomAfter(item, left)) < 0) break;
  } else {
    for (const name in value) {
      if ((left = roomAfter(value[name] ?? null, left - name.length - 3)) < 0) break;
    }
  }
  return left;
}

/** The event with this data in the place of its bytes. Its other members stay as they came. */
export function withData(
  members: ReadonlyMap<string, Uint8Array>,
  data: string | Uint8Array,
  dataschema: string | undefined,
): Uint8Array {
  const replaced = { datacontenttype: 'application/json', ...(dataschema && { dataschema }) };
  const parts: Uint8Array[] = [];
  for (const [name, text] of members) {
    if (name === 'data_base64' || Object.hasOwn(replaced, name)) continue;
    parts.push(Buffer.from(`${parts.length === 0 ? '{' : ','}"${name}":`), text);
  }
  parts.push(Buffer.from(`,${JSON.stringify(replaced).slice(1, -1)},"data":`));
  parts.push(typeof data === 'string' ? Buffer.from(data) : data, Buffer.from('}'));
  return Buffer.concat(parts);
}
