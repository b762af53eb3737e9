import type { TextPosition } from '../../lib/json/text-position.js';
import { formatSize } from '../units.js';

export function describePosition({ line, column }: TextPosition): string {
  return column === 1 ? `line ${line}` : `line ${line}, column ${column}`;
}

/** Input that cannot be published. */
export class InputError extends Error {
  override readonly name = 'InputError';

  constructor(position: TextPosition, cause: string) {
    super(`${describePosition(position)}: ${cause}`);
  }
}

export function tooLarge(bytesMax: number): string {
  return `the event is larger than ${formatSize(bytesMax)}; if it holds a list of events, publish that list, and if the server takes larger ones, give --max-event-size`;
}
