import { tableOf } from '../../lib/json/byte-table.js';
import { decodeString, withoutSpace } from '../../lib/json/text.js';
import type { Envelope } from './envelope.js';
import { invalidEvent } from './refusals.js';

/** An event's data in canonical form: JSON without white space, or Base64 without escapes. */
export interface Data {
  readonly kind: 'json' | 'base64';
  readonly text: Buffer;
}

const QUOTE = 0x22;
const EQUALS = 0x3d;
const BACKSLASH = 0x5c;
const NULL = Buffer.from('null');
const BASE64_DIGITS = tableOf('ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/');

/** `"data": null` is a payload, whereas `"data_base64": null` is none. */
export function dataOf(envelope: Envelope, mayHaveSpace: boolean): Data | null {
  const json = envelope.textOf('data');
  const base64 = envelope.textOf('data_base64');
  if (base64 !== null && !base64.equals(NULL)) {
    if (json === null) return { kind: 'base64', text: readBase64(base64) };
    throw invalidEvent('"data" and "data_base64" exclude each other; send only one');
  }
  if (json === null) return null;
  return { kind: 'json', text: mayHaveSpace && json[0] !== QUOTE ? withoutSpace(json) : json };
}

function readBase64(json: Buffer): Buffer {
  if (json[0] !== QUOTE) throw invalidEvent('"data_base64" must be a string');
  // PHP writes "/" as an escape, and .NET "+".
  const text = json.includes(BACKSLASH)
    ? Buffer.from(decodeString(json, 0, json.length))
    : json.subarray(1, -1);
  if (!isBase64(text))
    throw invalidEvent('"data_base64" must be standard base64, with its padding');
  return text;
}

/** By table, since a regular expression is several times slower on such unpredictable text. */
function isBase64(text: Buffer): boolean {
  let end = text.length;
  if (end % 4 !== 0) return false;
  if (text[end - 1] === EQUALS) end -= text[end - 2] === EQUALS ? 2 : 1;
  for (let at = 0; at < end; at++) if (BASE64_DIGITS[text[at] ?? 0] !== 1) return false;
  return true;
}
