import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import { SortedStore, type SortedStoreOptions } from '../../runtime/sorted-store/sorted-store.js';

/** In base 36, enough until the year 5000. */
const TIME_DIGITS = 9;

/** What fires at a time. It keeps a worker, and then a partition, busy for a few milliseconds. */
export const BATCH = { entries: 1000, bytes: 512 * 1024 };

interface IndexSummary {
  size: number;
  /** Nothing is due before this. After a removal it may be too early. */
  nextMs: number;
}

const summaryFormat = defineFormat<IndexSummary>('the summary of an index by due time', 1);

export interface DueEntry {
  readonly key: string;
  readonly dueMs: number;
  readonly id: string;
  readonly value: Uint8Array;
}

let lastTime = { dueMs: NaN, text: '' };

/** The events of a publish, and often of many, are due at one time. */
function timeKeyOf(dueMs: number): string {
  if (dueMs !== lastTime.dueMs)
    lastTime = { dueMs, text: dueMs.toString(36).padStart(TIME_DIGITS, '0') };
  return lastTime.text;
}

export function dueMsOfKey(key: string): number {
  return parseInt(key.slice(0, TIME_DIGITS), 36);
}

/** The first key that sorts after this one. */
export function keyAfter(key: string): string {
  return `${key}\0`;
}

/** Entries on disk, in the order of their due times and then of their ids. */
export class DueIndex {
  readonly #context: ActorContext;
  readonly #summaryKey: string;
  readonly #store: SortedStore;
  readonly #summary: IndexSummary;
  #hasChanged = false;

  constructor(context: ActorContext, name: string, options?: SortedStoreOptions) {
    this.#context = context;
    this.#summaryKey = `summary/${name}`;
    this.#store = new SortedStore(context, name, options);
    const stored = context.state.get(this.#summaryKey, summaryFormat);
    this.#summary = stored ?? { size: 0, nextMs: Infinity };
  }

  get size(): number {
    return this.#summary.size;
  }

  get nextMs(): number {
    return this.#summary.nextMs;
  }

  /** It must not be there yet. It counts as so many towards `size`. */
  add(dueMs: number, id: string, value: Uint8Array, count = 1): void {
    this.#store.set(timeKeyOf(dueMs) + id, value);
    this.#summary.nextMs = Math.min(this.#summary.nextMs, dueMs);
    this.#resize(count);
  }

  remove(dueMs: number, id: string): void {
    this.#store.delete(timeKeyOf(dueMs) + id);
    this.#resize(-1);
  }

  /** Removes the entries up to this key, which together count as so many. */
  removeThrough(key: string, count: number): void {
    this.#store.deleteBefore(keyAfter(key));
    this.#resize(-count);
  }

  async scan(range: { from?: string; before?: string }, limit = BATCH): Promise<DueEntry[]> {
    return (await this.#store.scan(range, limit)).map(([key, value]) => {
      return { key, dueMs: dueMsOfKey(key), id: key.slice(TIME_DIGITS), value };
    });
  }

  /** A batch of those that are due by this time. */
  async due(byMs: number, limit = BATCH): Promise<DueEntry[]> {
    if (byMs < this.nextMs) return [];
    const entries = await this.scan({ before: timeKeyOf(byMs + 1) }, limit);
    if (entries.length === 0) await this.findNextMs();
    return entries;
  }

  async dueMsAfter({ key }: DueEntry): Promise<number> {
    return this.#firstMsFrom(keyAfter(key));
  }

  /** Makes `nextMs` exact. */
  async findNextMs(): Promise<number> {
    const nextMs = this.size > 0 ? await this.#firstMsFrom('') : Infinity;
    // Entries that were lost to damage are still counted.
    if (nextMs === Infinity && this.size > 0) this.#resize(-this.size);
    this.#hasChanged ||= nextMs !== this.nextMs;
    return (this.#summary.nextMs = nextMs);
  }

  endTurn(): Promise<boolean> {
    if (this.#hasChanged) this.#context.state.set(this.#summaryKey, summaryFormat, this.#summary);
    this.#hasChanged = false;
    return this.#store.endTurn();
  }

  destroy(): Promise<void> {
    return this.#store.destroy();
  }

  dispose(): void {
    this.#store.dispose();
  }

  async #firstMsFrom(from: string): Promise<number> {
    const [first] = await this.scan({ from }, { entries: 1, bytes: 1 });
    return first?.dueMs ?? Infinity;
  }

  #resize(by: number): void {
    this.#summary.size += by;
    if (this.#summary.size === 0) this.#summary.nextMs = Infinity;
    this.#hasChanged = true;
  }
}
