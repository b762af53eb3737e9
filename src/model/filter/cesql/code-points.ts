// CESQL counts code points, where JavaScript counts UTF-16 units. Offsets here are in units.

export function widthOf(codePoint: number): number {
  return codePoint > 0xffff ? 2 : 1;
}

/**
 * For an offset inside the text. The engine has many kinds of string, and once a loop has met
 * several, looking the method up on each costs more than the rest of the loop.
 */
export function codePointAt(text: string, offset: number): number {
  return String.prototype.codePointAt.call(text, offset) ?? 0;
}

/** For an offset above 0. */
export function codePointBefore(text: string, offset: number): number {
  const unit = String.prototype.charCodeAt.call(text, offset - 1);
  const isLowSurrogate = (unit & 0xfc00) === 0xdc00;
  const pair = isLowSurrogate && offset > 1 ? codePointAt(text, offset - 2) : 0;
  return pair > 0xffff ? pair : unit;
}

export function countCodePoints(text: string): number {
  let count = 0;
  for (let at = 0, { length } = text; at < length; at += widthOf(codePointAt(text, at))) count++;
  return count;
}

/** Where the first `count` code points end; undefined if the text has fewer. */
export function endOfFirst(text: string, count: number): number | undefined {
  let at = 0;
  for (const { length } = text; count > 0 && at < length; count--)
    at += widthOf(codePointAt(text, at));
  return count > 0 ? undefined : at;
}

/** Where the last `count` code points start; undefined if the text has fewer. */
export function startOfLast(text: string, count: number): number | undefined {
  let at = text.length;
  for (; count > 0 && at > 0; count--) at -= widthOf(codePointBefore(text, at));
  return count > 0 ? undefined : at;
}
