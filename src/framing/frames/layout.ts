import { FramingError } from '../errors.js';
import { readIndexArray } from '../indexes.js';
import { checkLimit, type FramingLimits } from '../limits.js';
import type { FrameIdentity } from '../schema.js';

const CONFLUENT = { version: 0, bytes: 5 };
const GLUE = { version: 3, bytes: 18 };
const HEADER = { version: 1, bytes: 17 };
const NO_COMPRESSION = 0;
const ZLIB = 5;

export interface KafkaHeader {
  readonly key: string;
  readonly value: Uint8Array | null;
}

/** A frame taken apart, as far as that can be done without its schema. */
export interface ParsedFrame {
  readonly identity: FrameIdentity;
  /** Confluent's path to a Protobuf message. Glue's index is inside the body. */
  readonly indexes?: number[];
  readonly isCompressed?: boolean;
  readonly body: Uint8Array;
}

export interface ParseOptions {
  readonly isProtobuf: boolean;
  readonly limits: FramingLimits;
}

function checkStart(bytes: Uint8Array, layout: typeof CONFLUENT): void {
  const [first = layout.version] = bytes;
  if (first !== layout.version) {
    throw new FramingError(
      'UNKNOWN_VERSION',
      `the frame starts with ${first}, and not with ${layout.version}`,
    );
  }
  if (bytes.length < layout.bytes) {
    throw new FramingError(
      'TRUNCATED_FRAME',
      `the frame has ${bytes.length} of at least ${layout.bytes} bytes`,
    );
  }
}

function uuidAt(bytes: Uint8Array, start: number): string {
  const hex = Buffer.from(bytes.buffer, bytes.byteOffset + start, 16).toString('hex');
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-${hex.slice(12, 16)}-${hex.slice(16, 20)}-${hex.slice(20)}`;
}

function indexesAt(bytes: Uint8Array, start: number, { isProtobuf, limits }: ParseOptions) {
  return isProtobuf ? readIndexArray(bytes, start, limits) : ([undefined, start] as const);
}

export function parseConfluent(bytes: Uint8Array, options: ParseOptions): ParsedFrame {
  checkStart(bytes, CONFLUENT);
  const id =
    ((bytes[1] ?? 0) << 24) | ((bytes[2] ?? 0) << 16) | ((bytes[3] ?? 0) << 8) | (bytes[4] ?? 0);
  const [indexes, end] = indexesAt(bytes, CONFLUENT.bytes, options);
  return { identity: { id }, indexes, body: bytes.subarray(end) };
}

export function parseGlue(bytes: Uint8Array): ParsedFrame {
  checkStart(bytes, GLUE);
  const [, compression = NO_COMPRESSION] = bytes;
  if (compression !== NO_COMPRESSION && compression !== ZLIB) {
    throw new FramingError(
      'BAD_COMPRESSION',
      `the compression byte is ${compression}, and neither 0 nor 5`,
    );
  }
  return {
    identity: { uuid: uuidAt(bytes, 2) },
    isCompressed: compression === ZLIB,
    body: bytes.subarray(GLUE.bytes),
  };
}

/** Of repeated headers the last counts, and a null one is none. */
export function findHeader(
  headers: readonly KafkaHeader[],
  name: string,
  limits: FramingLimits,
): Uint8Array | null {
  checkLimit(limits, 'maxHeaders', headers.length);
  return headers.findLast(({ key }) => key === name)?.value ?? null;
}

export function parseWithHeader(
  body: Uint8Array,
  header: Uint8Array,
  options: ParseOptions,
): ParsedFrame {
  const bad = (cause: string) =>
    new FramingError('BAD_SCHEMA_HEADER', `the schema header ${cause}`);
  if (header.length < HEADER.bytes)
    throw bad(`has ${header.length} of at least ${HEADER.bytes} bytes`);
  if (header[0] !== HEADER.version) throw bad(`does not start with ${HEADER.version}`);
  const [indexes, end] = indexesAt(header, HEADER.bytes, options);
  if (end < header.length) throw bad(`has ${header.length - end} bytes left over`);
  return { identity: { guid: uuidAt(header, 1) }, indexes, body };
}
