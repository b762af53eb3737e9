const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;

/** Where something is in a text. Counts from 1 and in characters, as an editor does. */
export interface TextPosition {
  readonly line: number;
  readonly column: number;
  /** Then a line feed ends no further line, even if it comes in the next chunk. */
  readonly isAfterReturn: boolean;
}

export const START: TextPosition = { line: 1, column: 1, isAfterReturn: false };

export function positionAfter(
  { line, column, isAfterReturn }: TextPosition,
  utf8: Uint8Array,
): TextPosition {
  for (let at = 0; at < utf8.length; at++) {
    const byte = utf8[at] ?? 0;
    if (byte === CARRIAGE_RETURN || byte === LINE_FEED) {
      if (byte === CARRIAGE_RETURN || !isAfterReturn) line++;
      column = 1;
    } else if ((byte & 0xc0) !== 0x80) {
      column++;
    }
    isAfterReturn = byte === CARRIAGE_RETURN;
  }
  return { line, column, isAfterReturn };
}
