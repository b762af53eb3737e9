import { formatSize } from '../units.js';

const LINE_FEED = 0x0a;

/** Where something is in the input. Counts from 1 and in characters, as an editor does. */
export interface Place {
  readonly line: number;
  readonly column: number;
}

export const START: Place = { line: 1, column: 1 };

export function placeAfter({ line, column }: Place, bytes: Buffer): Place {
  let lineStart = 0;
  for (let at = bytes.indexOf(LINE_FEED); at >= 0; at = bytes.indexOf(LINE_FEED, lineStart)) {
    line++;
    column = 1;
    lineStart = at + 1;
  }
  return { line, column: column + bytes.toString('utf8', lineStart).length };
}

export function describePlace({ line, column }: Place): string {
  return column === 1 ? `line ${line}` : `line ${line}, column ${column}`;
}

/** Input that cannot be published. */
export class InputError extends Error {
  override readonly name = 'InputError';

  constructor(place: Place, cause: string) {
    super(`${describePlace(place)}: ${cause}`);
  }
}

export function tooLarge(bytesMax: number): string {
  return `the event is larger than ${formatSize(bytesMax)}; if it holds a list of events, publish that list, and if the server takes larger ones, give --max-event-size`;
}
