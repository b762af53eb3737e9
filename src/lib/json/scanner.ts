import { tableOf } from './byte-table.js';
import { JsonTooLongError, JsonTooManyError, nestingError, syntaxError } from './json-error.js';

const END = -1;
const TAB = 0x09;
const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;
const SPACE = 0x20;
const QUOTE = 0x22;
const PLUS = 0x2b;
const COMMA = 0x2c;
const MINUS = 0x2d;
const DOT = 0x2e;
const ZERO = 0x30;
const NINE = 0x39;
const COLON = 0x3a;
const UPPER_E = 0x45;
const OPEN_BRACKET = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_BRACKET = 0x5d;
const LOWER_E = 0x65;
const LOWER_F = 0x66;
const LOWER_N = 0x6e;
const LOWER_T = 0x74;
const LOWER_U = 0x75;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

const SHORT_ESCAPES = tableOf('"\\/bfnrt');
const HEX_DIGITS = tableOf('0123456789abcdefABCDEF');

/**
 * Values that may be built from one text, not counting numbers in arrays, which cost little. The
 * millions that fit in a request would take seconds and a gigabyte.
 */
export const VALUES_MAX = 500_000;

/** Where one member of an object lies. Both spans include their quotes; ends are exclusive. */
export interface JsonMember {
  readonly start: number;
  readonly nameEnd: number;
  readonly valueStart: number;
  readonly end: number;
}

/**
 * Walks the grammar that `JSON.parse` accepts, in one pass and without recursion, and builds no
 * values. It lets any byte above ASCII stand in a string: checking UTF-8 is up to the caller.
 */
export class JsonScanner {
  readonly bytes: Buffer;
  /** The next byte to read. */
  at = 0;
  /** The latest white space between tokens, and the latest line break; -1 before the first. */
  lastSpaceAt = -1;
  lastLineBreakAt = -1;

  readonly #words: DataView;
  readonly #nestingMax: number;
  #end: number;
  #isCounting = false;
  #values = 0;

  constructor(bytes: Buffer, nestingMax: number) {
    this.bytes = bytes;
    this.#words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.#nestingMax = nestingMax;
    this.#end = bytes.length;
  }

  /** Makes reading more than `length` further bytes throw `JsonTooLongError`. */
  limitTo(length: number): void {
    this.#end = Math.min(this.at + length, this.bytes.length);
  }

  /** Makes passing more than `VALUES_MAX` values throw `JsonTooManyError`. */
  limitValues(): void {
    this.#isCounting = true;
  }

  /** Moves to the next token and returns its first byte. */
  peek(): number {
    const byte = this.#byteAt(this.at);
    return byte > SPACE ? byte : this.#skipSpace();
  }

  expectEnd(): void {
    if (this.peek() !== END) this.#fail('the end of the input');
  }

  /** Reads an object. `depth` is the nesting that its values count as being inside of. */
  readMembers(depth: number): JsonMember[] {
    const members: JsonMember[] = [];
    this.#expect(OPEN_BRACE, 'a JSON object');
    if (this.#take(CLOSE_BRACE)) return members;
    do {
      if (members.length === VALUES_MAX) throw new JsonTooManyError(VALUES_MAX);
      this.peek();
      const start = this.at;
      const nameEnd = this.#skipName();
      this.peek();
      const valueStart = this.at;
      this.skipValue(depth);
      members.push({ start, nameEnd, valueStart, end: this.at });
    } while (this.#take(COMMA));
    this.#expect(CLOSE_BRACE, '"," or "}"');
    return members;
  }

  /** Stops at each value of an array, or of values set apart by space, for the caller to read it. */
  *sequence(): Generator<undefined, void> {
    if (this.#take(OPEN_BRACKET)) {
      if (this.#take(CLOSE_BRACKET)) return;
      do {
        this.peek();
        yield;
      } while (this.#take(COMMA));
      this.#expect(CLOSE_BRACKET, '"," or "]"');
      return;
    }
    while (this.peek() !== END) {
      yield;
      if (this.#byteAt(this.at) > SPACE) this.#fail('a line break');
    }
  }

  /** Moves past one value that lies inside `depth` arrays and objects. */
  skipValue(depth: number): void {
    const first = this.peek();
    if (first === OPEN_BRACE || first === OPEN_BRACKET) this.#skipContainer(depth);
    else this.#skipScalar(first);
  }

  #skipContainer(depth: number): void {
    const outerClosers: number[] = [];
    let closer = END;
    for (;;) {
      const first = this.peek();
      if (this.#isCounting) this.#count(first, closer);
      if (first === OPEN_BRACE || first === OPEN_BRACKET) {
        if (depth + outerClosers.length >= this.#nestingMax) {
          throw nestingError(this.bytes, this.at, this.#nestingMax);
        }
        outerClosers.push(closer);
        closer = first === OPEN_BRACE ? CLOSE_BRACE : CLOSE_BRACKET;
        this.at++;
        if (this.peek() !== closer) {
          if (closer === CLOSE_BRACE) this.#skipName();
          continue;
        }
      } else {
        this.#skipScalar(first);
      }
      while (!this.#take(COMMA)) {
        this.#expect(closer, closer === CLOSE_BRACE ? '"," or "}"' : '"," or "]"');
        closer = outerClosers.pop() ?? END;
        if (closer === END) return;
      }
      if (closer === CLOSE_BRACE) this.#skipName();
    }
  }

  #count(first: number, closer: number): void {
    if (closer === CLOSE_BRACKET && (first === MINUS || isDigit(first))) return;
    if (++this.#values > VALUES_MAX) throw new JsonTooManyError(VALUES_MAX);
  }

  /** Moves past a member's name and its colon, and returns where the name ended. */
  #skipName(): number {
    if (this.peek() !== QUOTE) this.#fail('a name in double quotes');
    this.#skipString();
    const nameEnd = this.at;
    this.#expect(COLON, '":"');
    return nameEnd;
  }

  #skipScalar(first: number): void {
    if (first === QUOTE) this.#skipString();
    else if (first === MINUS || isDigit(first)) this.#skipNumber();
    else if (first === LOWER_T) this.#skipWord('true');
    else if (first === LOWER_F) this.#skipWord('false');
    else if (first === LOWER_N) this.#skipWord('null');
    else this.#fail('a value');
  }

  #skipString(): void {
    const words = this.#words;
    const lastWordAt = this.#end - 4;
    let at = this.at + 1;
    for (;;) {
      while (at <= lastWordAt && isPlainText(words.getInt32(at, true))) at += 4;
      let byte = this.#byteAt(at);
      while (byte >= SPACE && byte !== QUOTE && byte !== BACKSLASH) byte = this.#byteAt(++at);
      if (byte === QUOTE) break;
      if (byte !== BACKSLASH) this.#fail('an escape or a closing quote', at);
      at = this.#endOfEscape(at + 1);
    }
    this.at = at + 1;
  }

  #endOfEscape(at: number): number {
    const kind = this.#byteAt(at);
    if (SHORT_ESCAPES[kind] === 1) return at + 1;
    if (kind !== LOWER_U) this.#fail('an escape such as \\n or \\\\', at);
    for (let digitAt = at + 1; digitAt <= at + 4; digitAt++) {
      if (HEX_DIGITS[this.#byteAt(digitAt)] !== 1) this.#fail('a hexadecimal digit', digitAt);
    }
    return at + 5;
  }

  #skipNumber(): void {
    let at = this.at;
    if (this.#byteAt(at) === MINUS) at++;
    at = this.#byteAt(at) === ZERO ? at + 1 : this.#endOfDigits(at);
    if (this.#byteAt(at) === DOT) at = this.#endOfDigits(at + 1);
    const next = this.#byteAt(at);
    if (next === LOWER_E || next === UPPER_E) {
      const sign = this.#byteAt(at + 1);
      at = this.#endOfDigits(sign === PLUS || sign === MINUS ? at + 2 : at + 1);
    }
    this.at = at;
  }

  #endOfDigits(start: number): number {
    let at = start;
    while (isDigit(this.#byteAt(at))) at++;
    if (at === start) this.#fail('a digit', at);
    return at;
  }

  #skipWord(word: string): void {
    for (let index = 0; index < word.length; index++, this.at++) {
      if (this.#byteAt(this.at) !== word.charCodeAt(index)) this.#fail(word);
    }
  }

  #skipSpace(): number {
    for (; ; this.at++) {
      const byte = this.#byteAt(this.at);
      if (byte === LINE_FEED || byte === CARRIAGE_RETURN) this.lastLineBreakAt = this.at;
      else if (byte !== SPACE && byte !== TAB) return byte;
      this.lastSpaceAt = this.at;
    }
  }

  #take(byte: number): boolean {
    if (this.peek() !== byte) return false;
    this.at++;
    return true;
  }

  #expect(byte: number, expected: string): void {
    if (!this.#take(byte)) this.#fail(expected);
  }

  #byteAt(at: number): number {
    return at < this.#end ? (this.bytes[at] ?? END) : END;
  }

  #fail(expected: string, at = this.at): never {
    if (at >= this.#end && this.#end < this.bytes.length) throw new JsonTooLongError();
    throw syntaxError(this.bytes, at, expected);
  }
}

/**
 * Whether none of four bytes is a quote, a backslash or a control character; three times as fast
 * as asking byte by byte. Subtracting n from an ASCII byte sets its top bit only if it is below n.
 * XOR with 0x02 moves the quote to 0x20, next to the controls; XOR with 0x5c zeroes a backslash.
 */
function isPlainText(word: number): boolean {
  const quotesAndControls = (word ^ 0x02020202) - 0x21212121;
  const backslashes = (word ^ 0x5c5c5c5c) - 0x01010101;
  return ((quotesAndControls | backslashes) & ~word & 0x80808080) === 0;
}

function isDigit(byte: number): boolean {
  return byte >= ZERO && byte <= NINE;
}
