import { entryOf } from '../../../../lib/collections.js';
import { codePointAt, widthOf } from '../code-points.js';
import { ANY_ONE, type Characters } from './pattern.js';
import type { OnFound, Search } from './search.js';

/** Code points that are read at once. A block in which a watched segment ends is read again. */
const BLOCK = 32;
// For each code point of the current block. One scan runs at a time, so all share them.
const rows = new Int32Array(BLOCK);
const offsets = new Int32Array(BLOCK);
const carries = new Int32Array(BLOCK);

/**
 * Finds segments that may have `_` inside. Each of their characters is one bit, which is set while
 * the text so far ends with its segment up to there. So a code point costs a step for every 32.
 */
export class ShiftAnd implements Search {
  #state: Int32Array;
  #nextState: Int32Array;
  readonly #firstBits: Int32Array;
  /** The last bits of the segments that are watched. */
  readonly #watched: Int32Array;
  /** A row for each code point, with the bits that it fits. The first is for those not named. */
  readonly #masks: Int32Array;
  readonly #rowStarts = new Map<number, number>();
  readonly #lastBits: number[] = [];
  readonly #segmentsByLastBit = new Map<number, number>();

  constructor(segments: readonly Characters[]) {
    const characters = segments.flat();
    const words = 4 * Math.ceil(characters.length / 128);
    this.#state = new Int32Array(words);
    this.#nextState = new Int32Array(words);
    this.#firstBits = new Int32Array(words);
    this.#watched = new Int32Array(words);
    let end = 0;
    for (const [segment, { length }] of segments.entries()) {
      set(this.#firstBits, end);
      end += length;
      this.#lastBits.push(end - 1);
      this.#segmentsByLastBit.set(end - 1, segment);
    }

    const nextRow = () => (this.#rowStarts.size + 1) * words;
    const starts = characters.map((character) =>
      character === ANY_ONE ? 0 : entryOf(this.#rowStarts, character, nextRow),
    );
    const masks = (this.#masks = new Int32Array(nextRow()));
    for (const [bit, start] of starts.entries()) set(masks, start * 32 + bit);
    for (let at = words; at < masks.length; at++)
      masks[at] = (masks[at] ?? 0) | (masks[at % words] ?? 0);
  }

  watch(segment: number): void {
    set(this.#watched, this.#lastBits[segment] ?? 0);
  }

  scan(text: string, onFound: OnFound): void {
    const { length } = text;
    let isWatching = this.#watched.some(Boolean);
    for (let offset = 0, read = 0; offset < length && isWatching; read += BLOCK) {
      let count = 0;
      for (; count < BLOCK && offset < length; count++) {
        const codePoint = codePointAt(text, offset);
        rows[count] = this.#rowStarts.get(codePoint) ?? 0;
        offsets[count] = offset += widthOf(codePoint);
      }
      if (!this.#advance(0, count)) continue;
      this.#swapStates();
      for (let at = 0; at < count; at++)
        if (this.#advance(at, at + 1)) this.#report(onFound, read + at + 1, offsets[at] ?? 0);
      isWatching = this.#watched.some(Boolean);
    }
    this.#state.fill(0);
    this.#watched.fill(0);
  }

  /**
   * Reads a part of the block, and returns whether a watched segment ends in it. Taking four words
   * through all of it keeps them out of memory, which makes this about three times as fast.
   */
  // prettier-ignore
  #advance(from: number, to: number): boolean {
    const state = this.#state, next = this.#nextState, masks = this.#masks;
    const first = this.#firstBits, watched = this.#watched;
    let hits = 0;
    for (let at = from; at < to; at++) carries[at] = 0;
    for (let word = 0; word < state.length; word += 4) {
      let a = state[word] ?? 0, b = state[word + 1] ?? 0;
      let c = state[word + 2] ?? 0, d = state[word + 3] ?? 0;
      const firstA = first[word] ?? 0, firstB = first[word + 1] ?? 0;
      const firstC = first[word + 2] ?? 0, firstD = first[word + 3] ?? 0;
      let seenA = 0, seenB = 0, seenC = 0, seenD = 0;
      for (let at = from; at < to; at++) {
        const row = ((rows[at] ?? 0) + word) | 0;
        const carry = carries[at] ?? 0;
        carries[at] = d >>> 31;
        seenD |= d = ((d << 1) | (c >>> 31) | firstD) & (masks[(row + 3) | 0] ?? 0);
        seenC |= c = ((c << 1) | (b >>> 31) | firstC) & (masks[(row + 2) | 0] ?? 0);
        seenB |= b = ((b << 1) | (a >>> 31) | firstB) & (masks[(row + 1) | 0] ?? 0);
        seenA |= a = ((a << 1) | carry | firstA) & (masks[row] ?? 0);
      }
      next[word] = a; next[word + 1] = b; next[word + 2] = c; next[word + 3] = d;
      hits |= (seenA & (watched[word] ?? 0)) | (seenB & (watched[word + 1] ?? 0));
      hits |= (seenC & (watched[word + 2] ?? 0)) | (seenD & (watched[word + 3] ?? 0));
    }
    this.#swapStates();
    return hits !== 0;
  }

  #swapStates(): void {
    const state = this.#state;
    this.#state = this.#nextState;
    this.#nextState = state;
  }

  #report(onFound: OnFound, read: number, offset: number): void {
    for (let word = 0; word < this.#state.length; word++) {
      const watched = this.#watched[word] ?? 0;
      let hits = watched & (this.#state[word] ?? 0);
      this.#watched[word] = watched ^ hits;
      for (; hits !== 0; hits &= hits - 1) {
        const bit = word * 32 + 31 - Math.clz32(hits & -hits);
        onFound(this.#segmentsByLastBit.get(bit) ?? 0, read, offset);
      }
    }
  }
}

function set(bits: Int32Array, bit: number): void {
  bits[bit >> 5] = (bits[bit >> 5] ?? 0) | (1 << (bit & 31));
}
