import { JsonError, quote } from '../lib/json/json-error.js';
import { checkUtf8, decodeString, openJson, readValue } from '../lib/json/text.js';
import { MeshError } from './errors.js';
import type { Limits } from './limits.js';

type JsonLimits = Pick<Limits, 'nesting'>;

/** The raw text of each member of a JSON object, which itself does not count as nesting. */
export function splitMembers(body: Uint8Array, limits: JsonLimits): Map<string, Uint8Array> {
  try {
    const scanner = openJson(body, limits.nesting);
    const members = scanner.readMembers(0);
    scanner.expectEnd();
    checkUtf8(body);

    const texts = new Map<string, Uint8Array>();
    for (const { start, nameEnd, valueStart, end } of members) {
      const name = decodeString(scanner.bytes, start, nameEnd);
      if (texts.has(name)) throw new JsonError(`member ${quote(name)} appears more than once`);
      texts.set(name, scanner.bytes.subarray(valueStart, end));
    }
    return texts;
  } catch (error) {
    throw asInvalidRequest(error);
  }
}

/** The raw one-line text of each value of JSON Lines or, if it starts with `[`, of a JSON array. */
export function splitValues(body: Uint8Array, limits: JsonLimits): Uint8Array[] {
  try {
    const scanner = openJson(body, limits.nesting);
    const values: Uint8Array[] = [];
    for (const sequence = scanner.sequence(); !sequence.next().done;)
      values.push(readValue(scanner, 0));
    scanner.expectEnd();
    return values;
  } catch (error) {
    throw asInvalidRequest(error);
  }
}

function asInvalidRequest(error: unknown): unknown {
  return error instanceof JsonError ? new MeshError('INVALID_REQUEST', error.message) : error;
}
