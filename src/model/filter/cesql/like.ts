import { codePointAt, codePointBefore, widthOf } from './code-points.js';

/** Stands for `_` among code points. */
export const ANY_ONE = -1;

/** Past 250 units, `indexOf` can take the text's length times the segment's. */
const LITERAL_UNITS_MAX = 250;

/** Code points and `ANY_ONE`. */
export type Characters = readonly number[];

export interface LikePattern {
  /** What comes before the first `%`. */
  readonly head: Characters;
  /** The parts between two `%`, which have to be searched for. None is empty. */
  readonly segments: readonly Characters[];
  /** What comes after the last `%`; undefined if there is none. */
  readonly tail: Characters | undefined;
}

export function parsePattern(source: string): LikePattern {
  let part: number[] = [];
  const parts = [part];
  for (const token of source.match(/\\[%_]|./gsu) ?? []) {
    if (token === '%') parts.push((part = []));
    else if (token === '_') part.push(ANY_ONE);
    else part.push(token.codePointAt(token.startsWith('\\') ? token.length - 1 : 0) ?? 0);
  }
  const [head = [], ...middle] = parts;
  const tail = middle.pop();
  return { head, segments: middle.filter(({ length }) => length > 0), tail };
}

/** Of characters without `ANY_ONE`. */
export function textOf(characters: Characters): string {
  return characters.map((codePoint) => String.fromCodePoint(codePoint)).join('');
}

/** The texts of the segments, if `indexOf` finds them all rightly and in linear time. */
export function literalsOf({ segments }: LikePattern): string[] | undefined {
  if (segments.some((segment) => segment.includes(ANY_ONE))) return undefined;
  const literals = segments.map(textOf);
  // A lone surrogate would be found in half of a pair.
  const isFit = (text: string) => text.length <= LITERAL_UNITS_MAX && !/\p{Surrogate}/u.test(text);
  return literals.every(isFit) ? literals : undefined;
}

/** Takes the first occurrence of each literal in turn, which leaves the most room for the rest. */
export function matchByIndexOf(
  { head, tail }: LikePattern,
  literals: readonly string[],
  text: string,
): boolean {
  let start = 0;
  let end = text.length;
  for (const wanted of head) {
    if (start === end) return false;
    const actual = codePointAt(text, start);
    if (wanted !== actual && wanted !== ANY_ONE) return false;
    start += widthOf(actual);
  }
  if (!tail) return start === end;
  for (let at = tail.length - 1; at >= 0; at--) {
    if (start === end) return false;
    const actual = codePointBefore(text, end);
    if (tail[at] !== actual && tail[at] !== ANY_ONE) return false;
    end -= widthOf(actual);
  }
  for (const literal of literals) {
    const at = text.indexOf(literal, start);
    if (at < 0) return false;
    start = at + literal.length;
  }
  return start <= end;
}
