import { codePointAt, codePointBefore, widthOf } from '../code-points.js';

/** Stands for `_` among code points. */
export const ANY_ONE = -1;

/** Code points and `ANY_ONE`. */
export type Characters = readonly number[];

/** A part of a pattern between two `%`, which has to be searched for. */
export interface Segment {
  /** Neither the first nor the last is `ANY_ONE`. */
  readonly characters: Characters;
  /** The `_` since the previous segment. Beside a `%`, they only set a least distance. */
  readonly gap: number;
}

export interface LikePattern {
  /** What comes before the first `%`. */
  readonly head: Characters;
  readonly segments: readonly Segment[];
  /** Whether a segment has `_`, which takes a slower kind of search. */
  readonly hasInnerWildcard: boolean;
  /** What comes after the last segment; undefined if there is no `%`. */
  readonly tail: Characters | undefined;
}

export function parsePattern(source: string): LikePattern {
  const [head = [], ...middle] = splitAtPercent(source);
  const last = middle.pop();
  const segments: Segment[] = [];
  let gap = 0;
  for (const part of middle) {
    const start = part.findIndex(isLiteral);
    const end = part.findLastIndex(isLiteral) + 1;
    if (start >= 0) segments.push({ characters: part.slice(start, end), gap: gap + start });
    gap = (start >= 0 ? 0 : gap) + part.length - end;
  }
  return {
    head,
    segments,
    hasInnerWildcard: segments.some(({ characters }) => characters.includes(ANY_ONE)),
    tail: last && Array<number>(gap).fill(ANY_ONE).concat(last),
  };
}

function splitAtPercent(source: string): number[][] {
  let part: number[] = [];
  const parts = [part];
  for (const token of source.match(/\\[%_]|./gsu) ?? []) {
    if (token === '%') parts.push((part = []));
    else if (token === '_') part.push(ANY_ONE);
    else part.push(token.codePointAt(token.startsWith('\\') ? token.length - 1 : 0) ?? 0);
  }
  return parts;
}

function isLiteral(character: number): boolean {
  return character !== ANY_ONE;
}

/** The offset by which the segments must end; -1 if the text does not fit the head and the tail. */
export function matchEnds({ head, tail }: LikePattern, text: string): number {
  let start = 0;
  let end = text.length;
  for (const wanted of head) {
    if (start === end) return -1;
    const actual = codePointAt(text, start);
    if (wanted !== actual && wanted !== ANY_ONE) return -1;
    start += widthOf(actual);
  }
  if (!tail) return start === end ? end : -1;
  for (let at = tail.length - 1; at >= 0; at--) {
    if (start === end) return -1;
    const actual = codePointBefore(text, end);
    if (tail[at] !== actual && tail[at] !== ANY_ONE) return -1;
    end -= widthOf(actual);
  }
  return end;
}
