import { positionAfter, START } from './text-position.js';

/** Text that is not acceptable JSON. Callers turn it into the coded error of what they parse. */
export class JsonError extends Error {
  override readonly name: string = 'JsonError';
}

/** A value ran past the bytes that the scanner was allowed to read. */
export class JsonTooLongError extends JsonError {
  override readonly name = 'JsonTooLongError';
}

/** There are more values than the scanner was allowed to pass. */
export class JsonTooManyError extends JsonError {
  override readonly name = 'JsonTooManyError';

  constructor(max: number, what = 'values') {
    super(`the JSON has more than ${max} ${what}`);
  }
}

/** A fault at one byte. A caller that scanned only a part of a text can give its own position. */
export class JsonFaultError extends JsonError {
  override readonly name = 'JsonFaultError';
  readonly at: number;
  /** Makes the message again with another position. */
  readonly describeAt: (place: string) => string;

  constructor(at: number, place: string, describeAt: (place: string) => string) {
    super(describeAt(place));
    this.at = at;
    this.describeAt = describeAt;
  }
}

export function syntaxError(bytes: Buffer, at: number, expected: string): JsonError {
  const [character] = bytes.toString('utf8', at, at + 4);
  const found = character === undefined ? 'the end of the input' : quote(character);
  const hint = hintFor(character ?? '', expected);
  return new JsonFaultError(
    at,
    `${positionOf(bytes, at)} of the JSON`,
    (place) => `expected ${expected} but found ${found} at ${place}${hint}`,
  );
}

export function nestingError(bytes: Buffer, at: number, nestingMax: number): JsonError {
  return new JsonFaultError(
    at,
    positionOf(bytes, at),
    (place) => `JSON is nested too deeply at ${place} (max ${nestingMax} levels)`,
  );
}

/** Advice for what editors, exports and web pages leave in JSON, by the character that was refused. */
const HINTS: readonly (readonly [character: RegExp, hint: string])[] = [
  [/[\0\ufffd]/, 'save it as UTF-8, and not as UTF-16 or compressed'],
  [/\ufeff/, 'remove the byte-order mark'],
  [/[^\P{Zs} ]|\p{Cf}/u, 'replace this no-break or invisible space with a plain one'],
  [/['‘’“”„]/, 'use straight double quotes'],
  [/[/#]/, 'JSON has no comments'],
  [/`/, 'remove the code fence'],
];

/** Advice to append to a message, or nothing. */
export function hintFor(character: string, expected: string): string {
  const isAfterComma = expected.startsWith('a name')
    ? character === '}'
    : character === ']' && /^a (?:value|JSON object)$/.test(expected);
  const hint = isAfterComma
    ? 'is there a comma too many before it?'
    : HINTS.find(([pattern]) => pattern.test(character))?.[1];
  return hint ? `; ${hint}` : '';
}

/** Keeps a message short whatever the user sent. */
const QUOTED_CHARACTERS_MAX = 64;

/** User text as a message shows it: in quotes, escaped and cut short. */
export function quote(text: string): string {
  const isCut = text.length > QUOTED_CHARACTERS_MAX;
  return `"${escaped(isCut ? `${text.slice(0, QUOTED_CHARACTERS_MAX)}…` : text)}"`;
}

/** With JSON's escapes, also for what would look like a plain space, or like nothing. */
export function escaped(text: string): string {
  return JSON.stringify(text)
    .slice(1, -1)
    .replace(/[^\P{Z} ]|\p{Cf}/gu, (found) => found.replace(/[^]/g, escapeOf));
}

/** Such as `\u00a0`, for one UTF-16 unit. */
export function escapeOf(unit: string): string {
  return `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

function positionOf(bytes: Buffer, at: number): string {
  const { line, column } = positionAfter(START, bytes.subarray(0, at));
  return `line ${line}, column ${column}`;
}
