import { asBuffer } from '../../../model/json/text.js';

/** Of one line or whole object. It bounds the memory; past it, only the start is kept. */
export const PIECE_BYTES_MAX = 8 * 1024 * 1024;
const KEPT_BYTES = 1024;
const LINE_FEED = 0x0a;

export interface Piece {
  readonly start: number;
  /** Where the next one starts. */
  readonly end: number;
  readonly bytes: Buffer;
  readonly isCut: boolean;
}

/** The lines of bytes that begin at `start`, without their line feeds, or else all as one piece. */
export async function* piecesOf(
  chunks: AsyncIterable<Uint8Array>,
  start: number,
  isByLines: boolean,
): AsyncGenerator<Piece> {
  let parts: Buffer[] = [];
  let length = 0;
  const add = (part: Buffer) => {
    if (length <= PIECE_BYTES_MAX) parts.push(part);
    length += part.length;
  };
  const take = (separatorBytes: number): Piece => {
    const isCut = length > PIECE_BYTES_MAX;
    const bytes = Buffer.concat(parts, isCut ? KEPT_BYTES : length);
    const piece = { start, end: start + length + separatorBytes, bytes, isCut };
    [start, parts, length] = [piece.end, [], 0];
    return piece;
  };

  for await (const chunk of chunks) {
    let rest = asBuffer(chunk);
    for (
      let end;
      isByLines && (end = rest.indexOf(LINE_FEED)) >= 0;
      rest = rest.subarray(end + 1)
    ) {
      add(rest.subarray(0, end));
      yield take(1);
    }
    add(rest);
    if (!isByLines && length > PIECE_BYTES_MAX) break;
  }
  if (length > 0 || !isByLines) yield take(0);
}
