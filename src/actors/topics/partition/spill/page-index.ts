import type { QueueId } from '../cursor/key-queue.js';

const SLOTS_MIN = 1024;
/** It is rebuilt, half full, when it is fuller or emptier than these. */
const LOAD_MAX = 0.8;
const LOAD_MIN = 0.1;

/**
 * Tells which pages may have a queue, by a 32-bit hash of its id. It is an open-addressing table of
 * 8 bytes a slot, since a `Map` of the ids would take ten times as much.
 */
export class PageIndex {
  /** Chosen by chance, so that publishers cannot pick keys that collide. */
  readonly #seed: number;
  /** A hash and a page's number for each slot. Numbers start at 1, and 0 marks a free slot. */
  #slots = new Uint32Array(0);
  #size = 0;

  constructor(seed: number) {
    this.#seed = seed;
  }

  /** The page must not have the id yet. */
  add(id: QueueId, page: number): void {
    if (++this.#size > LOAD_MAX * this.#capacity) this.#rebuild();
    this.#insert(this.#hashOf(id), page);
  }

  delete(id: QueueId, page: number): void {
    const hash = this.#hashOf(id);
    const slots = this.#slots;
    let hole = this.#home(hash);
    for (; slots[hole] !== hash || slots[hole + 1] !== page; hole = this.#after(hole))
      if (!slots[hole + 1]) return;
    // Later entries move up, so that no search stops at the hole.
    for (let at = this.#after(hole); slots[at + 1]; at = this.#after(at)) {
      const home = this.#home(slots[at] ?? 0);
      const staysReachable = hole < at ? hole < home && home <= at : hole < home || home <= at;
      if (staysReachable) continue;
      slots.copyWithin(hole, at, at + 2);
      hole = at;
    }
    slots[hole + 1] = 0;
    if (--this.#size < LOAD_MIN * this.#capacity && this.#capacity > SLOTS_MIN) this.#rebuild();
  }

  /** Adds the pages that may have the id, and says whether there are any. */
  find(id: QueueId, pages: Set<number>): boolean {
    if (this.#size === 0) return false;
    const hash = this.#hashOf(id);
    let isFound = false;
    for (let at = this.#home(hash), page; (page = this.#slots[at + 1]); at = this.#after(at)) {
      if (this.#slots[at] !== hash) continue;
      pages.add(page);
      isFound = true;
    }
    return isFound;
  }

  get #capacity(): number {
    return this.#slots.length / 2;
  }

  #home(hash: number): number {
    return 2 * (hash % this.#capacity);
  }

  #after(at: number): number {
    return at + 2 === this.#slots.length ? 0 : at + 2;
  }

  #insert(hash: number, page: number): void {
    let at = this.#home(hash);
    while (this.#slots[at + 1]) at = this.#after(at);
    this.#slots[at] = hash;
    this.#slots[at + 1] = page;
  }

  #rebuild(): void {
    const old = this.#slots;
    this.#slots = new Uint32Array(2 * Math.max(SLOTS_MIN, 2 * this.#size));
    for (let at = 0; at < old.length; at += 2) {
      const page = old[at + 1];
      if (page) this.#insert(old[at] ?? 0, page);
    }
  }

  #hashOf(id: QueueId): number {
    const text = String(id);
    let hash = this.#seed;
    for (let at = 0; at < text.length; at++) {
      hash = Math.imul(hash ^ text.charCodeAt(at), 0x9e3779b1);
      hash ^= hash >>> 15;
    }
    return hash >>> 0;
  }
}
