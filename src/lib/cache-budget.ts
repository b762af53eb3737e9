export interface Cached {
  readonly bytes: number;
  readonly evict: () => void;
}

/** The memory that several caches share. What came first goes first. */
export class CacheBudget {
  readonly #bytesMax: number;
  readonly #items = new Set<Cached>();
  #bytes = 0;

  constructor(bytesMax: number) {
    this.#bytesMax = bytesMax;
  }

  add(item: Cached): void {
    this.#items.add(item);
    this.#bytes += item.bytes;
    if (this.#bytes <= this.#bytesMax) return;
    // Evicting well below the budget keeps this walk rare.
    for (const oldest of this.#items) {
      if (this.#bytes <= 0.875 * this.#bytesMax) return;
      this.remove(oldest);
    }
  }

  remove(item: Cached): void {
    if (!this.#items.delete(item)) return;
    this.#bytes -= item.bytes;
    item.evict();
  }
}
