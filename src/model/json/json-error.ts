/** Text that is not acceptable JSON. Callers turn it into the coded error of what they parse. */
export class JsonError extends Error {
  override readonly name: string = 'JsonError';
}

/** A value ran past the bytes that the scanner was allowed to read. */
export class JsonTooLongError extends JsonError {
  override readonly name = 'JsonTooLongError';
}

/** Keeps a message short whatever the user sent. */
const QUOTED_CHARACTERS_MAX = 64;

/** User text as a message shows it: in quotes, escaped and cut short. */
export function quote(text: string): string {
  const isCut = text.length > QUOTED_CHARACTERS_MAX;
  return JSON.stringify(isCut ? `${text.slice(0, QUOTED_CHARACTERS_MAX)}…` : text);
}

export function syntaxError(bytes: Buffer, at: number, expected: string): JsonError {
  const [character] = bytes.toString('utf8', at, at + 4);
  const found = character === undefined ? 'the end of the input' : quote(character);
  return new JsonError(
    `expected ${expected} but found ${found} at ${positionOf(bytes, at)} of the JSON`,
  );
}

export function nestingError(bytes: Buffer, at: number, nestingMax: number): JsonError {
  return new JsonError(
    `JSON is nested too deeply at ${positionOf(bytes, at)} (max ${nestingMax} levels)`,
  );
}

/** Counts from 1 and in characters, as an editor does. */
function positionOf(bytes: Buffer, at: number): string {
  let line = 1;
  let lineStart = 0;
  for (let index = 0; index < at; index++) {
    if (bytes[index] === 0x0a) {
      line++;
      lineStart = index + 1;
    }
  }
  return `line ${line}, column ${bytes.toString('utf8', lineStart, at).length + 1}`;
}
