import { sum } from '../../../../lib/collections.js';

/** Entries of a digest log that one fingerprint points at, and that are read to check it. */
export const PAGE_ENTRIES = 4096;
/** A slot of 32 bits holds a fingerprint, and then the number of a page within its table. */
const PAGE_BITS = 10;
const PAGE_MASK = 2 ** PAGE_BITS - 1;
const TABLE_ENTRIES_MAX = PAGE_ENTRIES * 2 ** PAGE_BITS;
/** At this load, a search for what is not there ends after about four slots. */
const SLOTS_PER_ENTRY = 1.6;
const FREE = 0;

/** For the entries from `firstEntry` on. It cannot grow, since it has only parts of their digests. */
interface FingerprintTable {
  readonly firstEntry: number;
  endEntry: number;
  readonly slots: Uint32Array;
}

/**
 * Says in which pages of a digest log a digest may be, in about 7 bytes for each entry. It never
 * misses a page, and names a wrong one for about one new digest in 100,000.
 */
export class Fingerprints {
  /** In the order of their entries. */
  #tables: FingerprintTable[] = [];

  get bytes(): number {
    return sum(this.#tables, ({ slots }) => slots.byteLength);
  }

  /** Entries must come in their order. If a new table is needed, it gets room for `expected`. */
  add(first: number, second: number, entry: number, expected: number): void {
    let table = this.#tables.at(-1);
    if (!table || entry >= table.endEntry) {
      const entries = Math.min(Math.max(1, expected), TABLE_ENTRIES_MAX);
      const slots = new Uint32Array(Math.ceil(entries * SLOTS_PER_ENTRY));
      this.#tables.push((table = { firstEntry: entry, endEntry: entry + entries, slots }));
    }
    const { slots, firstEntry } = table;
    let at = homeOf(first >>> 0, slots);
    while (slots[at] !== FREE) if (++at === slots.length) at = 0;
    slots[at] = (fingerprintOf(second) << PAGE_BITS) | ((entry - firstEntry) / PAGE_ENTRIES);
  }

  /** The first entry of each page that may hold one of the digests, which are two numbers each. */
  pagesOf(digests: readonly number[]): Set<number> {
    const pages = new Set<number>();
    for (const { slots, firstEntry } of this.#tables) {
      for (let index = 0; index < digests.length; index += 2) {
        const fingerprint = fingerprintOf(digests[index + 1] ?? 0);
        let at = homeOf((digests[index] ?? 0) >>> 0, slots);
        for (let slot = slots[at] ?? FREE; slot !== FREE; slot = slots[at] ?? FREE) {
          if (slot >>> PAGE_BITS === fingerprint)
            pages.add(firstEntry + (slot & PAGE_MASK) * PAGE_ENTRIES);
          if (++at === slots.length) at = 0;
        }
      }
    }
    return pages;
  }

  /** `endEntry` is the next that will be added. */
  forgetBefore(entry: number, endEntry: number): void {
    // A large table that a trickle of entries fills would otherwise stay for hours.
    const last = this.#tables.at(-1);
    if (last && last.firstEntry < entry) last.endEntry = Math.min(last.endEntry, endEntry);
    this.#tables = this.#tables.filter((table) => table.endEntry > entry);
  }
}

function homeOf(hash: number, { length }: Uint32Array): number {
  return Math.floor((hash / 2 ** 32) * length);
}

/** Never 0, so that no slot in use looks free. */
function fingerprintOf(second: number): number {
  return second >>> PAGE_BITS || 1;
}
