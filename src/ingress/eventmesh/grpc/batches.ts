import { messageOf } from '../../../lib/errors.js';
import { MeshError } from '../../../model/errors.js';

/** Items are decoded about this many bytes at a time. */
const PART_BYTES = 16 * 1024;
/** A batch has three fields besides its items. */
const OTHER_FIELDS_MAX = 1000;
const VARINT = 0;
const LENGTH_DELIMITED = 2;
const FIXED_BYTES_BY_WIRE_TYPE: Partial<Record<number, number>> = { 1: 8, 5: 4 };

/** A batch whose items are decoded only once it is admitted, and then a few at a time. */
export interface EncodedBatch {
  readonly bytes: number;
  /** The batch with at least its first item, which may say who sent it. */
  readonly head: object;
  /** Batches that between them have all the items, in order. */
  parts(): Iterable<object>;
}

/** Any run of a Protobuf message's fields is a message of the same type. */
export function splitBatch(
  message: Buffer,
  itemField: number,
  decode: (bytes: Buffer) => object,
): EncodedBatch {
  if (message.length <= PART_BYTES) {
    const head = decode(message);
    return { bytes: message.length, head, parts: () => [head] };
  }
  const headFields: Buffer[] = [];
  const parts: Buffer[] = [];
  let [partStart, hasItem] = [0, false];
  forEachField(message, (field, start, end) => {
    if (field !== itemField || !hasItem) headFields.push(message.subarray(start, end));
    if (headFields.length > OTHER_FIELDS_MAX) throw new Error('too many fields');
    hasItem ||= field === itemField;
    if (end - partStart < PART_BYTES && end < message.length) return;
    parts.push(message.subarray(partStart, end));
    partStart = end;
  });
  return {
    bytes: message.length,
    head: decode(Buffer.concat(headFields)),
    *parts() {
      try {
        for (const part of parts) yield decode(part);
      } catch (error) {
        throw new MeshError('INVALID_REQUEST', `the batch cannot be decoded: ${messageOf(error)}`);
      }
    },
  };
}

function forEachField(
  message: Buffer,
  visit: (field: number, start: number, end: number) => void,
): void {
  let at = 0;
  function readVarint(): number {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = message[at++];
      if (byte === undefined) throw new Error('it ends inside a field');
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
  }
  while (at < message.length) {
    const start = at;
    const tag = readVarint();
    const wireType = tag & 7;
    const value = wireType === VARINT || wireType === LENGTH_DELIMITED ? readVarint() : 0;
    if (wireType === LENGTH_DELIMITED) at += value;
    else if (wireType !== VARINT) at += FIXED_BYTES_BY_WIRE_TYPE[wireType] ?? Infinity;
    if (!(at <= message.length)) throw new Error('a field is malformed');
    visit(tag >>> 3, start, at);
  }
}
