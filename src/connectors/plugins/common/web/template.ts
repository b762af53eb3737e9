import { isUtf8 } from 'node:buffer';
import { toUSVString } from 'node:util';
import { messageOf } from '../../../../lib/errors.js';
import { asBuffer } from '../../../../lib/json/text.js';
import { splitMembers, splitValues, UNLIMITED } from '../../../../model/event/index.js';
import { field, Refused, type SinkEntry } from '../../../index.js';

const PLACEHOLDER = /\{\{\s*(.*?)\s*\}\}/g;
const NAME = /^(?:data(?:\.[^.]+)+|[a-z0-9]+)$/;

/** Text in which `{{data}}`, `{{data.a.0.b}}` and `{{subject}}` stand for parts of an event. */
export const template = field.text.refine(
  (text) => [...text.matchAll(PLACEHOLDER)].every(([, name = '']) => NAME.test(name)),
  'a placeholder must be {{data}}, a field such as {{data.user.name}}, or an attribute such as {{subject}}',
);

/** In one pass, so that what an event puts in is never read as a placeholder. */
export function fill(text: string, entry: SinkEntry): string {
  return text.replace(PLACEHOLDER, (placeholder, name: string) => {
    try {
      // JSON can hold half of a character, and UTF-8 cannot.
      return toUSVString(valueOf(name, entry));
    } catch (cause) {
      throw new Refused(`${placeholder} cannot be filled in: ${messageOf(cause)}`, { cause });
    }
  });
}

function valueOf(name: string, entry: SinkEntry): string {
  const [head = '', ...path] = name.split('.');
  if (head !== 'data') return String(entry.attributes[head] ?? missing());

  const data = splitMembers(Buffer.from(entry.text), UNLIMITED).get('data');
  const value = path.reduce(childOf, data ?? entry.body());
  if (value.length === 0) missing();
  if (!isUtf8(value)) throw new Error('the data is not text');
  // JSON stays as it was written, numbers and all. Only a string loses its quotes.
  const text = asBuffer(value).toString();
  const isJson = data !== undefined || path.length > 0;
  return isJson && text.startsWith('"') ? (JSON.parse(text) as string) : text;
}

function childOf(json: Uint8Array, name: string): Uint8Array {
  const opening = String.fromCharCode(json[0] ?? 0);
  if (opening === '{') return splitMembers(json, UNLIMITED).get(name) ?? missing();
  if (opening === '[') return splitValues(json, UNLIMITED)[Number(name)] ?? missing();
  return missing();
}

function missing(): never {
  throw new Error('the event has no such value');
}
