import { toJson } from '../lib/json/numbers.js';
import { MeshError } from '../model/errors.js';
import { splitMembers } from '../model/event/index.js';
import type { Limits } from '../model/limits.js';

/** The JSON text of something that a caller gave, within the limits of an event. */
export function toJsonText(value: object, what: string, limits: Limits): string {
  let json: string;
  try {
    json = toJson(value);
  } catch {
    throw new MeshError(
      'INVALID_REQUEST',
      `${what} is nested deeper than ${limits.nesting} levels`,
    );
  }
  const bytes = Buffer.from(json);
  if (bytes.length > limits.eventBytes)
    throw new MeshError('EVENT_TOO_LARGE', `${what} is too large (max ${limits.eventBytes} bytes)`);
  // Each level takes two characters.
  if (json.length > 2 * limits.nesting) splitMembers(bytes, limits);
  return json;
}
