import { quote } from '../json/json-error.js';
import type { Member } from '../json/scanner.js';
import { CONTAINER, NOT_AN_INTEGER } from './fields.js';
import type { AttributeValue, Field, FieldValue } from './fields.js';
import { invalidEvent } from './refusals.js';
import { isTimestamp } from './timestamp.js';

/** What a valid event says, apart from how it was written. */
export interface Content {
  readonly attributes: ReadonlyMap<string, AttributeValue>;
  readonly data: Member | null;
  readonly dataBase64: string | null;
}

const REQUIRED = ['specversion', 'id', 'source', 'type'];
const OPTIONAL_STRINGS = ['datacontenttype', 'dataschema', 'subject', 'time'];
const NAME = /^[a-z0-9]+$/;
const FORBIDDEN_CHARACTER = /[\p{Control}\p{Noncharacter_Code_Point}\p{Surrogate}]/u;
const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;

/** Applies CloudEvents 1.0 and its JSON format to the members of an event. */
export function checkEvent(fields: readonly Field[], attributesMax: number): Content {
  // First, because another version explains whatever else is wrong.
  checkVersion(fields.find(({ name }) => name === 'specversion')?.value ?? null);

  const names = new Set<string>();
  const attributes = new Map<string, AttributeValue>();
  let data: Member | null = null;
  let dataBase64: string | null = null;
  for (const { name, value, member } of fields) {
    if (names.has(name)) throw invalidEvent(`${quote(name)} appears more than once`);
    names.add(name);
    if (name === 'data') {
      data = member;
    } else if (name === 'data_base64') {
      dataBase64 = checkBase64(value);
    } else {
      checkAttribute(name, value);
      if (value !== null) attributes.set(name, value);
      if (attributes.size > attributesMax) {
        throw invalidEvent(`too many attributes (max ${attributesMax})`);
      }
    }
  }

  for (const name of REQUIRED) if (!attributes.has(name)) throw missing(name);
  if (data !== null && dataBase64 !== null) {
    throw invalidEvent('"data" and "data_base64" exclude each other; send only one');
  }
  return { attributes, data, dataBase64 };
}

/** Null stands for an absent attribute. */
export function checkAttribute(
  name: string,
  value: FieldValue,
): asserts value is AttributeValue | null {
  if (!NAME.test(name)) {
    throw invalidEvent(
      `attribute name ${quote(name)} must consist of lower-case ASCII letters and digits`,
    );
  }
  if (name === 'data') throw invalidEvent('"data" is not an attribute');
  if (name === 'specversion') checkVersion(value);

  if (typeof value === 'string') checkString(name, value);
  else if (value !== null) checkNonString(name, value);
  else if (REQUIRED.includes(name)) throw missing(name);
}

/** Makes free text, such as an error message, fit for an attribute: what is not becomes a space. */
export function toAttributeText(text: string): string {
  return text.split(FORBIDDEN_CHARACTER).join(' ');
}

function checkVersion(version: FieldValue): void {
  if (version === '1.0') return;
  if (version === null) throw invalidEvent('"specversion" is required; set it to "1.0"');
  if (typeof version !== 'string') {
    throw invalidEvent('"specversion" must be a string: "1.0", in quotes');
  }
  throw invalidEvent(`"specversion" ${quote(version)} is not supported; only "1.0" is`);
}

function checkString(name: string, value: string): void {
  if (value === '' && REQUIRED.includes(name)) throw invalidEvent(`"${name}" must not be empty`);
  const forbidden = FORBIDDEN_CHARACTER.exec(value)?.[0].codePointAt(0);
  if (forbidden !== undefined) {
    const codePoint = forbidden.toString(16).toUpperCase().padStart(4, '0');
    throw invalidEvent(
      `${quote(name)} holds U+${codePoint}, but an attribute may hold no control character, ` +
        'noncharacter or lone surrogate',
    );
  }
  if (name === 'time' && !isTimestamp(value)) {
    throw invalidEvent(
      `"time" must be a real date and time in RFC 3339 form, such as "2024-05-17T09:30:00Z", ` +
        `not ${quote(value)}`,
    );
  }
}

function checkNonString(name: string, value: FieldValue): void {
  if (REQUIRED.includes(name) || OPTIONAL_STRINGS.includes(name)) {
    throw invalidEvent(`"${name}" must be a string`);
  }
  if (value === CONTAINER) {
    throw invalidEvent(
      `${quote(name)} must be a string, an integer or a boolean; objects and arrays go in "data"`,
    );
  }
  if (value === NOT_AN_INTEGER || (typeof value === 'number' && value !== (value | 0))) {
    throw invalidEvent(`${quote(name)} is not a 32-bit integer; send it as a string`);
  }
}

function checkBase64(value: FieldValue): string | null {
  if (value === null) return null;
  if (typeof value === 'string' && value.length % 4 === 0 && BASE64.test(value)) return value;
  throw invalidEvent('"data_base64" must be a string of standard base64, with its padding');
}

function missing(name: string): Error {
  return invalidEvent(`"${name}" is required`);
}
