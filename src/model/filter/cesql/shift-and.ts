import { entryOf } from '../../../lib/collections.js';
import { codePointAt, widthOf } from './code-points.js';
import { ANY_ONE, type LikePattern } from './like.js';

/** The bit before a pattern's first character, which no code point fits. */
const START = -2;

/** Code points that are read at once. */
const BLOCK = 64;
// For each code point of the current block. One match runs at a time, so all share them.
const rows = new Int32Array(BLOCK);
const carries = new Int32Array(BLOCK);

/**
 * Matches many `LIKE` patterns in one pass over a text, by the shift-and algorithm. Each of their
 * characters is one bit, which is set while the text so far matches its pattern up to there. A bit
 * that a `%` follows stays set. So a code point costs one step for every 32 characters.
 */
export class ShiftAnd {
  readonly #state: Int32Array;
  readonly #startBits: Int32Array;
  readonly #stayingBits: Int32Array;
  /** A row for each code point, with the bits that it fits. The first is for those not named. */
  readonly #masks: Int32Array;
  readonly #rowStarts = new Map<number, number>();
  readonly #lastBits: number[] = [];

  constructor(patterns: readonly LikePattern[]) {
    const characters: number[] = [];
    const staying: number[] = [];
    for (const { head, segments, tail = [] } of patterns) {
      for (const [index, part] of [[START, ...head], ...segments, tail].entries()) {
        if (index > 0) staying.push(characters.length - 1);
        for (const character of part) characters.push(character);
      }
      this.#lastBits.push(characters.length - 1);
    }

    const words = 4 * Math.ceil(characters.length / 128);
    this.#state = new Int32Array(words);
    this.#startBits = new Int32Array(words);
    this.#stayingBits = new Int32Array(words);
    for (const bit of staying) set(this.#stayingBits, bit);

    const nextRow = () => (this.#rowStarts.size + 1) * words;
    for (const character of characters)
      if (character >= 0) entryOf(this.#rowStarts, character, nextRow);
    const masks = (this.#masks = new Int32Array(nextRow()));
    for (const [bit, character] of characters.entries()) {
      if (character === START) set(this.#startBits, bit);
      else if (character === ANY_ONE) set(masks, bit);
      else set(masks, (this.#rowStarts.get(character) ?? 0) * 32 + bit);
    }
    // Every code point fits a `_`.
    for (let at = words; at < masks.length; at++)
      masks[at] = (masks[at] ?? 0) | (masks[at % words] ?? 0);
  }

  /** Whether each pattern matches. They must all have a `%`. */
  match(text: string): boolean[] {
    const state = this.#state;
    state.set(this.#startBits);
    for (let offset = 0, { length } = text; offset < length;) {
      let count = 0;
      for (; count < BLOCK && offset < length; count++) {
        const codePoint = codePointAt(text, offset);
        offset += widthOf(codePoint);
        rows[count] = this.#rowStarts.get(codePoint) ?? 0;
        carries[count] = 0;
      }
      this.#readBlock(count);
    }
    return this.#lastBits.map((bit) => (((state[bit >> 5] ?? 0) >>> (bit & 31)) & 1) === 1);
  }

  /** Taking four words through the whole block keeps them in registers, which is much faster. */
  // prettier-ignore
  #readBlock(count: number): void {
    const state = this.#state, staying = this.#stayingBits, masks = this.#masks;
    for (let word = 0; word < state.length; word += 4) {
      let a = state[word] ?? 0, b = state[word + 1] ?? 0;
      let c = state[word + 2] ?? 0, d = state[word + 3] ?? 0;
      const stayA = staying[word] ?? 0, stayB = staying[word + 1] ?? 0;
      const stayC = staying[word + 2] ?? 0, stayD = staying[word + 3] ?? 0;
      for (let at = 0; at < count; at++) {
        const row = ((rows[at] ?? 0) + word) | 0;
        const carry = carries[at] ?? 0;
        carries[at] = d >>> 31;
        d = (((d << 1) | (c >>> 31)) & (masks[(row + 3) | 0] ?? 0)) | (d & stayD);
        c = (((c << 1) | (b >>> 31)) & (masks[(row + 2) | 0] ?? 0)) | (c & stayC);
        b = (((b << 1) | (a >>> 31)) & (masks[(row + 1) | 0] ?? 0)) | (b & stayB);
        a = (((a << 1) | carry) & (masks[row] ?? 0)) | (a & stayA);
      }
      state[word] = a; state[word + 1] = b; state[word + 2] = c; state[word + 3] = d;
    }
  }
}

function set(bits: Int32Array, bit: number): void {
  bits[bit >> 5] = (bits[bit >> 5] ?? 0) | (1 << (bit & 31));
}
