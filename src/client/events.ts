import { systemClock } from '../lib/clock.js';
import { messageOf } from '../lib/errors.js';
import { parseExactly, parseExactlyIn, parseWithBigInts, toJson } from '../lib/json/numbers.js';
import { MeshError } from '../model/errors.js';

/** An event to publish. `specversion` and `id` are filled in; binary `data` is a Uint8Array. */
export interface NewEvent<Data = unknown> {
  readonly source: string;
  readonly type: string;
  readonly id?: string;
  readonly specversion?: string;
  readonly subject?: string;
  readonly time?: string;
  readonly datacontenttype?: string;
  readonly dataschema?: string;
  readonly partitionkey?: string;
  readonly data?: Data;
  readonly [extension: string]: unknown;
}

export interface CloudEvent<Data = unknown> extends NewEvent<Data> {
  readonly id: string;
  readonly specversion: string;
}

/** An object, or the JSON text of a whole event, which is sent as it is. */
export type Publishable = NewEvent | string;

/** Arguments in one call; engines refuse many more. */
const CHARACTERS_PER_CALL = 8192;
const LONE_SURROGATES = /\p{Surrogate}/gu;
const DATA = new Set(['data']);

let idPrefix: string | undefined;
let idSerial = 0;

function nextId(): string {
  idPrefix ??= systemClock.randomId() + systemClock.randomId();
  return `${idPrefix}-${(idSerial += 1)}`;
}

/** Call it once for each event: a retry is only recognised if it has the same text. */
export function encodeEvent(event: Publishable): string {
  try {
    return typeof event === 'string' ? checkedText(event) : toJson(completed(event));
  } catch (cause) {
    throw new MeshError('INVALID_EVENT', `the event is not JSON: ${messageOf(cause)}`, { cause });
  }
}

/** Reads JSON that holds a user's data. */
export function parseData(text: string, exactNumbers: boolean): unknown {
  return exactNumbers ? parseExactly(text) : parseWithBigInts(text);
}

export function decodeEvent<Data>(text: string, exactNumbers = false): CloudEvent<Data> {
  const event = (
    exactNumbers ? parseExactlyIn(text, DATA) : parseWithBigInts(text)
  ) as CloudEvent<Data>;
  if (typeof event.data_base64 !== 'string') return event;
  const { data_base64: base64, ...attributes } = event;
  return { ...attributes, data: fromBase64(base64) as Data };
}

/** Adds an attribute to an event's text, unless it has it, and leaves the rest untouched. */
export function withDefault(text: string, name: string, value: string): string {
  if (name in (JSON.parse(text) as object)) return text;
  return text.replace(/\{(?=\s*")/, () => `{"${name}":${JSON.stringify(value)},`);
}

/** Text that is not exactly one object would run into its neighbours in a batch. */
function checkedText(text: string): string {
  checkObject(JSON.parse(text));
  // UTF-8 cannot carry half a pair, but a JSON escape can.
  return text.replace(LONE_SURROGATES, (half) => JSON.stringify(half).slice(1, -1));
}

function checkObject(value: unknown): void {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw new TypeError('it must be one object');
}

function completed(event: NewEvent): object {
  checkObject(event);
  const whole: Record<string, unknown> = { specversion: undefined, id: undefined, ...event };
  whole.specversion ??= '1.0';
  whole.id ??= nextId();
  if (ArrayBuffer.isView(event.data)) {
    whole.data = undefined;
    whole.data_base64 = toBase64(event.data);
  }
  return whole;
}

function toBase64({ buffer, byteOffset, byteLength }: ArrayBufferView): string {
  const bytes = new Uint8Array(buffer, byteOffset, byteLength);
  let binary = '';
  for (let at = 0; at < bytes.length; at += CHARACTERS_PER_CALL)
    binary += String.fromCharCode(...bytes.subarray(at, at + CHARACTERS_PER_CALL));
  return btoa(binary);
}

function fromBase64(base64: string): Uint8Array {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}
