/** Records that one worker keeps in memory, over all its logs. The rest is read from storage. */
const CACHE_BYTES = 16 * 1024 * 1024;

export interface CachedRecord {
  readonly bytes: number;
  readonly evict: () => void;
}

/** The shared budget of the logs' caches. The record that came first goes first. */
export class EventCache {
  readonly #records = new Set<CachedRecord>();
  #bytes = 0;

  add(record: CachedRecord): void {
    this.#records.add(record);
    this.#bytes += record.bytes;
    if (this.#bytes <= CACHE_BYTES) return;
    // Evicting well below the budget keeps this walk rare.
    for (const oldest of this.#records) {
      if (this.#bytes <= 0.875 * CACHE_BYTES) return;
      this.remove(oldest);
    }
  }

  remove(record: CachedRecord): void {
    if (!this.#records.delete(record)) return;
    this.#bytes -= record.bytes;
    record.evict();
  }
}
