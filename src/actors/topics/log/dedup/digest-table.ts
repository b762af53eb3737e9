import type { Digest } from '../../../../model/event/index.js';

/** A slot holds the two halves of a digest, and an offset. */
const SLOT = 3;
const FREE = -1;
const FIRST_SLOTS = 4;

/**
 * Digests and their offsets, as a hash table with linear probing in one array of numbers. A Map
 * would make an object of each key, for the garbage collector to walk again and again.
 */
export class DigestTable {
  #size = 0;
  #slots = emptySlots(FIRST_SLOTS);

  get size(): number {
    return this.#size;
  }

  get bytes(): number {
    return this.#slots.byteLength;
  }

  get(digest: Digest): number | undefined {
    const at = this.#slotOf(digest[0], digest[1]);
    return this.#slots[at] === FREE ? undefined : this.#slots[at + 2];
  }

  set(first: number, second: number, offset: number): void {
    if (2 * SLOT * (this.#size + 1) > this.#slots.length) this.#grow();
    const at = this.#slotOf(first, second);
    if (this.#slots[at] === FREE) this.#size += 1;
    this.#slots[at] = first;
    this.#slots[at + 1] = second;
    this.#slots[at + 2] = offset;
  }

  forEach(visit: (first: number, second: number, offset: number) => void): void {
    const slots = this.#slots;
    for (let at = 0; at < slots.length; at += SLOT)
      if (slots[at] !== FREE) visit(slots[at] ?? 0, slots[at + 1] ?? 0, slots[at + 2] ?? 0);
  }

  #grow(): void {
    const larger = new DigestTable();
    larger.#slots = emptySlots((2 * this.#slots.length) / SLOT);
    this.forEach((first, second, offset) => larger.set(first, second, offset));
    this.#slots = larger.#slots;
  }

  /** Where the digest is, or else where it belongs. */
  #slotOf(first: number, second: number): number {
    const slots = this.#slots;
    const mask = slots.length / SLOT - 1;
    for (let slot = first & mask; ; slot = (slot + 1) & mask) {
      const at = slot * SLOT;
      if (slots[at] === FREE || (slots[at] === first && slots[at + 1] === second)) return at;
    }
  }
}

/** `count` must be a power of two. */
function emptySlots(count: number): Float64Array {
  return new Float64Array(count * SLOT).fill(FREE);
}
