import { JsonError, JsonTooManyError } from '../lib/json/json-error.js';
import { parseExactlyIn } from '../lib/json/numbers.js';
import { VALUES_MAX } from '../lib/json/scanner.js';
import { checkUtf8, openJson } from '../lib/json/text.js';
import { MeshError } from './errors.js';

const utf8 = new TextDecoder('utf-8', { fatal: true });

/**
 * `JSON.parse` for what others send. It builds no more than `VALUES_MAX` values, and its errors
 * give a line and a column, and quote no more than a character of what may be a secret.
 * Inside the `exactMembers`, numbers keep their spelling.
 */
export function parseDocument(
  body: Uint8Array,
  what: string,
  exactMembers?: ReadonlySet<string>,
): unknown {
  // A value takes two bytes at least, so a small document needs no counting.
  if (body.length > 2 * VALUES_MAX) check(body, what);
  try {
    const text = utf8.decode(body);
    return exactMembers ? parseExactlyIn(text, exactMembers, VALUES_MAX) : JSON.parse(text);
  } catch (error) {
    check(body, what);
    throw error instanceof JsonTooManyError
      ? new MeshError('BODY_TOO_LARGE', error.message)
      : error;
  }
}

function check(body: Uint8Array, what: string): void {
  try {
    const scanner = openJson(body, Infinity);
    scanner.limitValues();
    scanner.skipValue(0);
    scanner.expectEnd();
    checkUtf8(body);
  } catch (error) {
    if (error instanceof JsonTooManyError)
      throw new MeshError('BODY_TOO_LARGE', `${what} has more than ${VALUES_MAX} JSON values`);
    if (error instanceof JsonError)
      throw new MeshError('INVALID_REQUEST', `${what} is not valid JSON: ${error.message}`);
    throw error;
  }
}
