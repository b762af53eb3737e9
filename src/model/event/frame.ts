import { MeshError } from '../errors.js';
import { parseBinaryEvent } from './binary.js';
import type { EventLimits, MeshEvent } from './mesh-event.js';

// EventMesh's binary frame. docs/http.md has the layout.

const MAGIC = 0xef;
const VERSION = 1;
const HEADER_BYTES = 14;

export const EVENT_FRAME = 3;
/** The length of an attribute's name has two bytes. */
export const NAME_BYTES_MAX = 0xffff;

export interface EventMeshFrame {
  readonly type: number;
  /** Only a session's chunks have these two, and the mesh only reads those. */
  readonly flags?: number;
  readonly seq?: number;
  readonly attributes: readonly (readonly [name: string, value: string])[];
  readonly data: Buffer;
}

function malformed(cause: string): MeshError {
  return new MeshError('INVALID_EVENT', `invalid EventMeshFrame: ${cause}`);
}

export function decodeFrame(bytes: Buffer): EventMeshFrame {
  let end = 0;
  function take(length: number): Buffer {
    if (length < 0 || end + length > bytes.length)
      throw malformed('it ends before its lengths say');
    return bytes.subarray(end, (end += length));
  }
  if (bytes.length === 0) throw malformed('empty body');
  const header = take(HEADER_BYTES);
  if (!isFrame(header)) throw malformed('it must start with the bytes EF 01');
  const attributes = Array.from({ length: header.readUInt16BE(8) }, () => {
    const name = take(take(2).readUInt16BE()).toString();
    return [name, take(take(4).readInt32BE()).toString()] as const;
  });
  const data = take(header.readInt32BE(10));
  if (end < bytes.length) throw malformed('there are bytes after its data');
  return {
    type: header.readUInt8(2),
    flags: header.readUInt8(3),
    seq: header.readInt32BE(4),
    attributes,
    data,
  };
}

export function encodeFrame({ type, attributes, data }: EventMeshFrame): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.set([MAGIC, VERSION, type]);
  header.writeUInt16BE(attributes.length, 8);
  header.writeInt32BE(data.length, 10);
  const fields = attributes.flatMap(([name, value]) => [
    ...withLength(name, 2),
    ...withLength(value, 4),
  ]);
  return Buffer.concat([header, ...fields, data]);
}

function withLength(text: string, lengthBytes: number): Buffer[] {
  const bytes = Buffer.from(text);
  const length = Buffer.alloc(lengthBytes);
  length.writeUIntBE(bytes.length, 0, lengthBytes);
  return [length, bytes];
}

export function isFrame(bytes: Uint8Array): boolean {
  return bytes[0] === MAGIC && bytes[1] === VERSION;
}

/** Throws INVALID_EVENT unless the frame holds a CloudEvent. */
export function eventOfFrame(bytes: Buffer, limits: EventLimits): MeshEvent {
  const { type, attributes, data } = decodeFrame(bytes);
  if (type !== EVENT_FRAME) throw malformed('it holds no event');
  return eventOfAttributes(attributes, data, limits);
}

export function eventOfAttributes(
  attributes: EventMeshFrame['attributes'],
  data: Buffer,
  limits: EventLimits,
): MeshEvent {
  const headers = attributes.map(([name, value]) =>
    name === 'datacontenttype'
      ? (['content-type', value] as const)
      : ([`ce-${name}`, encodeURIComponent(value)] as const),
  );
  return parseBinaryEvent(Object.fromEntries(headers), data, limits);
}
