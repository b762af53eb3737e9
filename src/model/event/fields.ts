import type { Attributes } from '../attributes.js';
import type { Member } from '../json/scanner.js';
import { decodeString } from '../json/text.js';

export type AttributeValue = Attributes[string];

/** What no attribute may hold. Reading does not judge, so that the rules can name the fault. */
export const CONTAINER = Symbol('an object or array');
export const NOT_AN_INTEGER = Symbol('a number with a fraction or an exponent');

export type FieldValue = AttributeValue | null | typeof CONTAINER | typeof NOT_AN_INTEGER;

/** A top-level member of an event. That of `data` is left undecoded, with the value null. */
export interface Field {
  readonly name: string;
  readonly value: FieldValue;
  readonly member: Member;
}

/** Covers the usual attributes in one native call, and little of the data beside them. */
const WINDOW_BYTES = 256;
const NEEDS_DECODING = /[\\\x80-\xff]/;
const INTEGER = /^-?\d+$/;

export function readFields(bytes: Buffer, members: readonly Member[]): Field[] {
  const window = new TextWindow(bytes);
  return members.map((member) => {
    const name = window.stringAt(member.start, member.nameEnd);
    const value = name === 'data' ? null : window.valueAt(member.valueStart, member.end);
    return { name, value, member };
  });
}

/** Decodes scanned tokens, from left to right, by slicing a Latin-1 copy of the bytes ahead. */
class TextWindow {
  readonly #bytes: Buffer;
  #start = 0;
  #text = '';

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  valueAt(start: number, end: number): FieldValue {
    switch (String.fromCharCode(this.#bytes[start] ?? 0)) {
      case '"':
        return this.stringAt(start, end);
      case 't':
        return true;
      case 'f':
        return false;
      case 'n':
        return null;
      case '{':
      case '[':
        return CONTAINER;
      default: {
        const number = this.#slice(start, end);
        return INTEGER.test(number) ? Number(number) : NOT_AN_INTEGER;
      }
    }
  }

  stringAt(start: number, end: number): string {
    const text = this.#slice(start + 1, end - 1);
    return NEEDS_DECODING.test(text) ? decodeString(this.#bytes, start, end) : text;
  }

  #slice(start: number, end: number): string {
    if (end > this.#start + this.#text.length) {
      this.#start = start;
      this.#text = this.#bytes.toString('latin1', start, Math.max(end, start + WINDOW_BYTES));
    }
    return this.#text.slice(start - this.#start, end - this.#start);
  }
}
