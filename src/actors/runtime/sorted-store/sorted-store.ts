import assert from 'node:assert/strict';
import { sum } from '../../../lib/collections.js';
import type { ActorContext } from '../actor.js';
import { hashOf } from './bloom-filter.js';
import { type Entries, sizeOf, type Value, walk } from './entries.js';
import { Memtable } from './memtable.js';
import type { Lookup } from './run.js';
import { Runs } from './runs.js';
import { settingsOf, type SortedStoreOptions, type StoreSettings } from './settings.js';

export type { SortedStoreOptions } from './settings.js';

/** A turn merges so many times what it wrote. If runs pile up it merges more, which slows writers. */
const MERGE_PACE_MIN = 3;
const RUNS_PER_PACE = 6;
const HALF_A_PAIR = /\p{Surrogate}/u;

/**
 * An actor's ordered map on disk, as a log-structured merge tree. Its changes commit with the turn.
 * The latest are in a `Memtable`, and the rest in `Runs`, of which memory holds only the roots.
 *
 * Keys compare by UTF-16 code units, and must be well-formed text. Wait for each call before the
 * next. A read that fails has changed nothing; if `endTurn` or `destroy` fails, so must the turn.
 */
export class SortedStore {
  readonly #settings: StoreSettings;
  readonly #memtable: Memtable;
  readonly #runs: Runs;
  #turnBytes = 0;

  /** It keeps the entries of the actor's state that start with the name and a slash. */
  constructor(context: ActorContext, name: string, options: SortedStoreOptions = {}) {
    this.#settings = settingsOf(context, name, options);
    this.#memtable = new Memtable(this.#settings);
    this.#runs = new Runs(this.#settings);
    if (this.#runs.wasDestroyed) this.#memtable.take();
  }

  /** A turn can free something once the expiry's cutoff is past this. Infinity if it is empty. */
  get nextExpiry(): number {
    const oldest = this.#runs.all[0] ?? this.#memtable;
    return oldest.values > 0 ? oldest.newest : Infinity;
  }

  /** The value must stay unchanged until the end of the turn. */
  set(key: string, value: Uint8Array): void {
    this.#change(key, value);
  }

  delete(key: string): void {
    this.#change(key, null);
  }

  /** Deletes the keys that are there now and sort before this one, without reading them. */
  deleteBefore(key: string): void {
    assert(!HALF_A_PAIR.test(key), 'a key must be well-formed');
    this.#memtable.deleteBefore(key);
    for (const run of this.#runs.all) run.deleteBefore(key);
  }

  /** The values are views of whole pages, here and in `scan`. Copy those that you keep. */
  async get(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const lookups = keys.map((key): Lookup => {
      return { key, hash: hashOf(key), value: this.#memtable.get(key) };
    });
    for (const run of this.#runs.all.toReversed())
      await run.find(lookups.filter(({ value }) => value === undefined));
    const isLive = this.#liveTest();
    return lookups.map(({ value }) => (isLive(value) ? value : undefined));
  }

  /** In order. It stops at the entry that reaches a limit, so it gives one if there is any. */
  async scan(
    range: { from?: string; before?: string },
    limit: { entries: number; bytes: number },
  ): Promise<[key: string, value: Uint8Array][]> {
    const found: [string, Uint8Array][] = [];
    const isLive = this.#liveTest();
    let bytes = 0;
    await walk([...this.#runs.all, this.#memtable], range, (key, value) => {
      if (!isLive(value)) return true;
      bytes += key.length + value.length;
      return found.push([key, value]) < limit.entries && bytes < limit.bytes;
    });
    return found;
  }

  /**
   * Call it once at the end of each turn, and never twice before a commit. It stores the changes, and
   * does a bounded step of upkeep. True if it wants another turn, which must outlast passivation.
   */
  async endTurn(): Promise<boolean> {
    const [runs, memtable] = [this.#runs, this.#memtable];
    const { sizes, expiry } = this.#settings;
    await runs.free();
    await runs.shrink();
    if (this.#isPurgeDue) await this.#purge();
    else if (memtable.isFull) await (memtable.isSmall() ? this.#absorb([]) : this.#flush());
    const pace = Math.max(MERGE_PACE_MIN, runs.all.length / RUNS_PER_PACE);
    await runs.merge(Math.max(sizes.mergeStepBytes, pace * this.#turnBytes));
    this.#turnBytes = 0;

    const hasValues = memtable.values > 0 && memtable.newest >= (expiry?.cutoff() ?? -Infinity);
    if (runs.all.length === 0 && !hasValues) memtable.take();
    memtable.store();
    runs.store();
    return runs.hasWork || this.#isPurgeDue;
  }

  /** Removes all of it. That may take effect even if the turn fails. It can then be used again. */
  async destroy(): Promise<void> {
    this.#memtable.take();
    await this.#runs.destroy();
  }

  dispose(): void {
    this.#memtable.dispose();
    this.#runs.dispose();
  }

  #change(key: string, value: Value): void {
    assert(!HALF_A_PAIR.test(key), 'a key must be well-formed');
    const bytes = sizeOf(key, value);
    this.#memtable.set(key, value);
    this.#turnBytes += bytes;
    this.#settings.context.charge(bytes);
  }

  #liveTest(): (value: Value | undefined) => value is Uint8Array {
    const { expiry } = this.#settings;
    const cutoff = expiry?.cutoff() ?? -Infinity;
    return (value): value is Uint8Array => !!value && (!expiry || expiry.timeOf(value) >= cutoff);
  }

  /** Whether there are enough tombstones to hide any one run, and so perhaps all that is stored. */
  get #isPurgeDue(): boolean {
    const { all, isMerging } = this.#runs;
    if (all.length === 0 || isMerging) return false;
    const tombstones = sum([...all, this.#memtable], (own) => own.tombstones);
    return all.every(({ values }) => values <= tombstones);
  }

  /** Gets rid of all tombstones, and of what they hide. */
  async #purge(): Promise<void> {
    const { all } = this.#runs;
    if (this.#memtable.isSmall(sum(all, ({ bytes }) => bytes))) return this.#absorb(all);
    await this.#flush();
    this.#runs.startMerge(this.#runs.all);
  }

  #flush(): Promise<void> {
    return this.#runs.add(this.#memtable.take());
  }

  /** Writes the memtable anew, together with all the runs or with none. */
  async #absorb(runs: Runs['all']): Promise<void> {
    const entries: Entries = { keys: [], values: [] };
    const keep = this.#runs.keeper(entries, runs.length > 0 ? [] : this.#runs.all);
    await walk([...runs, this.#memtable], {}, (key, value) => {
      keep(key, value);
      return true;
    });
    if (runs.length > 0) this.#runs.drop(runs);
    this.#memtable.take();
    entries.keys.forEach((key, at) => this.#memtable.set(key, entries.values[at] ?? null));
  }
}
