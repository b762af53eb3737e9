import { FramingError } from './errors.js';
import { checkLimit, type FramingLimits } from './limits.js';
import type { JsonValue } from './schema.js';

const strictUtf8 = new TextDecoder('utf-8', { fatal: true });
/** No integer of fewer digits is beyond 2^53 - 1. */
const LONG_DIGITS = 16;

interface ParsedJson {
  readonly value: JsonValue;
  readonly json: string;
}

/** Checks the nesting of valid JSON, and returns where its integers are too large for a number. */
export function scanJson(text: string, limits: FramingLimits): [start: number, end: number][] {
  const large: [number, number][] = [];
  const token = /["[\]{}]|-?\d[\d.eE+-]*/g;
  let depth = 0;
  for (let match = token.exec(text); match; match = token.exec(text)) {
    const [found] = match;
    if (found === '"') token.lastIndex = endOfString(text, token.lastIndex);
    else if (found === '[' || found === '{') checkLimit(limits, 'maxDepth', ++depth);
    else if (found === ']' || found === '}') depth -= 1;
    else if (
      found.length >= LONG_DIGITS &&
      /^-?\d+$/.test(found) &&
      !Number.isSafeInteger(Number(found))
    ) {
      large.push([match.index, token.lastIndex]);
    }
  }
  return large;
}

function endOfString(text: string, start: number): number {
  let at = start;
  while (at < text.length && text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
  return at + 1;
}

/** A JSON Schema payload, as a value and as text. */
export function readJson(payload: Uint8Array, limits: FramingLimits): ParsedJson {
  const text = parsing('UTF-8', () => strictUtf8.decode(payload));
  // Before parsing, so that deep nesting is refused before anything is built.
  const large = scanJson(text, limits);
  const value = parsing('JSON', () => JSON.parse(text) as JsonValue);
  return withLargeIntegers({ value, json: text }, large);
}

/** Makes a string of each integer that `scanJson` has found, which a number would round. */
export function withLargeIntegers(
  parsed: ParsedJson,
  large: ReturnType<typeof scanJson>,
): ParsedJson {
  if (large.length === 0) return parsed;
  const { json: text } = parsed;
  const parts = large.map(
    ([start, end], index) =>
      `${text.slice(large[index - 1]?.[1], start)}"${text.slice(start, end)}"`,
  );
  const json = parts.join('') + text.slice(large.at(-1)?.[1]);
  return { value: JSON.parse(json) as JsonValue, json };
}

/** The parser's own message quotes its input, so only the position is kept. */
function parsing<T>(what: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    const position = / at position \d+/.exec((error as Error).message)?.[0] ?? '';
    const cause = new SyntaxError(`not valid ${what}${position}`);
    throw new FramingError('BAD_PAYLOAD', `the payload is ${cause.message}`, { cause });
  }
}
