import { JsonScanner } from '../../lib/json/scanner.js';

const QUOTE = 0x22;
const OPEN_BRACKET = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_BRACKET = 0x5d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

/** For a string up to this long, a loop is faster than a native search. */
const SHORT_BYTES = 64;

/** Reads the members of an event that is known to be valid, and jumps over its data. */
export class ValidEventScanner extends JsonScanner {
  override skipValue(depth: number): void {
    const { bytes, at } = this;
    const first = bytes[at];
    if (first === OPEN_BRACE || first === OPEN_BRACKET) {
      this.at = endOfData(bytes);
      return;
    }
    const quoteAt = first === QUOTE ? nextQuote(bytes, at + 1) : undefined;
    if (quoteAt !== undefined && bytes[quoteAt - 1] !== BACKSLASH) this.at = quoteAt + 1;
    else super.skipValue(depth);
  }
}

function nextQuote(bytes: Buffer, start: number): number {
  for (let at = start; at < start + SHORT_BYTES; at++) if (bytes[at] === QUOTE) return at;
  return bytes.indexOf(QUOTE, start + SHORT_BYTES);
}

/** Only `data` can be an object or an array, so it is the last that closes before the event does. */
function endOfData(bytes: Buffer): number {
  let at = bytes.length - 1;
  while (at > 0 && bytes[at] !== CLOSE_BRACE) at--;
  let isInString = false;
  while (--at > 0) {
    const byte = bytes[at];
    // Going back, a string's own quotes are the first one and the next with no backslash before it.
    if (byte === QUOTE) isInString = !isInString || bytes[at - 1] === BACKSLASH;
    else if (!isInString && (byte === CLOSE_BRACE || byte === CLOSE_BRACKET)) break;
  }
  return at + 1;
}
