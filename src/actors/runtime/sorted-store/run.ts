import { defineFormat } from '../../../storage/ports/format.js';
import { filterOf, mayHold } from './bloom-filter.js';
import {
  type Entries,
  positionOf,
  sizeOf,
  type Slice,
  type Source,
  type Value,
} from './entries.js';
import { type Amount, type DataPage, type IndexPage, type Page, RunLog } from './run-log.js';
import type { StoreSettings } from './settings.js';

/** Pages that one lookup reads at once. */
const READS_AT_ONCE = 16;
/** Each trim is a write of its own, so it waits until it frees this many pages. */
const TRIM_PAGES_MIN = 64;

/** What has been written to a run. */
interface Root extends Amount {
  /** The index pages that no other lists yet: fewer than `indexPages` of each height. */
  readonly keys: string[];
  readonly offsets: number[];
  readonly heights: number[];
  readonly tombstones: number;
  /** The latest time of its values, if they expire. */
  readonly newest: number;
}

const rootFormat = defineFormat<Root>('a run of a sorted store', 1);
const NOTHING: Amount = { values: 0, bytes: 0 };
const EMPTY: Root = {
  ...NOTHING,
  keys: [],
  offsets: [],
  heights: [],
  tombstones: 0,
  newest: -Infinity,
};

/** Where a run begins, now that its front has been deleted or merged. */
export interface RunStart {
  readonly key: string;
  readonly offset: number;
  readonly gone: Amount;
}

export interface Lookup {
  readonly key: string;
  readonly hash: number;
  value: Value | undefined;
}

/** A page that some lookups need next. */
interface Read {
  readonly offset: number;
  readonly isData: boolean;
  readonly lookups: Lookup[];
}

export const runKeys = (name: string) => `${name}/run/`;

/**
 * Sorted entries in a side log, as a B-tree that grows at its end and is dropped from its front.
 * Its root is in the actor's state, so pages count only once the turn that wrote them commits.
 * That entry exists for as long as the log may.
 */
export class Run implements Source {
  readonly id: string;
  /** The id of the run that this one is being merged into. */
  into: string | null = null;
  readonly #settings: StoreSettings;
  readonly #key: string;
  readonly #log: RunLog;
  #root: Root;
  #start: RunStart;
  #from: string;
  #trimmedBefore = 0;

  constructor(settings: StoreSettings, id: string, start?: RunStart) {
    this.id = id;
    this.#settings = settings;
    this.#key = runKeys(settings.name) + id;
    this.#log = new RunLog(settings, id);
    this.#root = settings.context.state.get(this.#key, rootFormat) ?? EMPTY;
    this.#start = start ?? { key: '', offset: 0, gone: NOTHING };
    this.#from = this.#start.key;
  }

  get from(): string {
    return this.#from;
  }

  get start(): RunStart {
    return this.#start;
  }

  get lastKey(): string {
    return this.#root.keys.at(-1) ?? '';
  }

  get values(): number {
    return this.#root.values - this.#start.gone.values;
  }

  get bytes(): number {
    return this.#root.bytes - this.#start.gone.bytes;
  }

  /** Those that have left with its front still count. */
  get tombstones(): number {
    return this.#root.tombstones;
  }

  get newest(): number {
    return this.#root.newest;
  }

  get isTrimDue(): boolean {
    return this.#start.offset - this.#trimmedBefore >= TRIM_PAGES_MIN;
  }

  /** The entries must be in order, and after its last key. */
  async append(entries: Entries): Promise<void> {
    const { context, sizes } = this.#settings;
    if (this.#root === EMPTY) {
      await context.writeAhead([[this.#key, rootFormat.encode(EMPTY)]]);
      this.#from = entries.keys[0] ?? '';
      this.#start = { ...this.#start, key: this.#from };
    }
    const start = await this.#log.claim(this.#root.offsets.at(-1));
    const { data, totals } = this.#paginate(entries);
    const { keys, offsets, heights } = structuredClone(this.#root);
    const pages: Page[] = [];
    const addIndex = (page: IndexPage, height: number) => {
      keys.push(page.keys.at(-1) ?? '');
      offsets.push(start + pages.length);
      heights.push(height);
      pages.push(page, page);
    };
    while (data.length > 0) {
      const listed = data.splice(0, sizes.indexPages);
      const index = {
        keys: listed.map((page) => page.keys.at(-1) ?? ''),
        offsets: listed.map((page) => start + pages.push(page) - 1),
        filter: filterOf(([] as string[]).concat(...listed.map((page) => page.keys))),
      };
      addIndex(index, 0);
      for (let height = 0; heights.at(-sizes.indexPages) === height; height++) {
        const at = heights.indexOf(height);
        heights.length = at;
        addIndex({ keys: keys.splice(at), offsets: offsets.splice(at) }, height + 1);
      }
    }
    await this.#log.append(pages);
    this.#root = { ...totals, keys, offsets, heights };
    context.state.set(this.#key, rootFormat, this.#root);
  }

  /** Gives their values to the lookups whose keys it has. */
  async find(lookups: readonly Lookup[]): Promise<void> {
    const reads = new Map<number, Read>();
    for (const lookup of lookups)
      if (lookup.key >= this.#from) this.#descend(this.#root, lookup, reads);
    while (reads.size > 0) {
      const next = [...reads.values()];
      reads.clear();
      while (next.length > 0)
        await Promise.all(next.splice(0, READS_AT_ONCE).map((read) => this.#read(read, reads)));
    }
  }

  async sliceAt(
    key: string,
  ): Promise<(Slice & Partial<DataPage> & { offset?: number }) | undefined> {
    for (let index: IndexPage = this.#root; ;) {
      const at = positionOf(index.keys, key);
      const [lastKey, offset] = [index.keys[at], index.offsets[at]];
      if (lastKey === undefined || offset === undefined) return undefined;
      const page = await (index.filter
        ? this.#log.readData(offset, true)
        : this.#log.readIndex(offset));
      if (!page) return { keys: [], values: [], lastKey };
      if ('values' in page) return { ...page, lastKey, offset };
      index = page;
    }
  }

  deleteBefore(key: string): void {
    if (key > this.#from) this.#from = key;
  }

  /** Moves its start up to what has been deleted. False if nothing is left. */
  async moveStart(): Promise<boolean> {
    const from = this.#from;
    if (from === this.#start.key) return true;
    const page = await this.sliceAt(from);
    if (!page) return false;
    const { keys, offset = this.#start.offset, before = this.#start.gone } = page;
    const at = positionOf(keys, from);
    const gone = { ...before };
    for (const [index, value] of page.values.slice(0, at).entries()) {
      gone.values += value ? 1 : 0;
      gone.bytes += sizeOf(keys[index] ?? '', value);
    }
    this.#from = keys[at] ?? from;
    this.#start = { key: this.#from, offset, gone };
    this.#log.forgetBefore(offset);
    return true;
  }

  /** Its start must be committed. */
  async trim(): Promise<void> {
    const before = this.#trimmedBefore;
    const { offset } = this.#start;
    const firstOffset = await this.#log.trim(offset);
    this.#trimmedBefore = firstOffset > before ? firstOffset : offset;
  }

  /** Frees some of a run that no committed state lists. True once all of it is gone. */
  async free(): Promise<boolean> {
    const endOffset = await this.#log.claim();
    const before = this.#trimmedBefore;
    if (endOffset - before >= TRIM_PAGES_MIN) {
      this.#trimmedBefore = await this.#log.trim(endOffset);
      if (before < this.#trimmedBefore && this.#trimmedBefore < endOffset) return false;
    }
    await this.destroy();
    return true;
  }

  async destroy(): Promise<void> {
    this.dispose();
    await this.#log.destroy();
    this.#settings.context.state.delete(this.#key);
  }

  dispose(): void {
    this.#log.forgetBefore(Infinity);
  }

  #paginate({ keys, values }: Entries) {
    const { sizes, expiry } = this.#settings;
    const totals = { ...this.#root };
    const data: DataPage[] = [];
    let page: DataPage | undefined;
    keys.forEach((key, at) => {
      const value = values[at] ?? null;
      const bytes = sizeOf(key, value);
      if (!page || totals.bytes + bytes - page.before.bytes > sizes.pageBytes) {
        page = { keys: [], values: [], before: { values: totals.values, bytes: totals.bytes } };
        data.push(page);
      }
      page.keys.push(key);
      page.values.push(value);
      totals.bytes += bytes;
      if (value) totals.values += 1;
      else totals.tombstones += 1;
      if (value) totals.newest = Math.max(totals.newest, expiry?.timeOf(value) ?? Infinity);
    });
    return { data, totals };
  }

  /** Goes down as far as the pages are cached, and notes the one that must be read. */
  #descend(index: IndexPage, lookup: Lookup, reads: Map<number, Read>): void {
    const { keys, offsets, filter } = index;
    if (filter && !mayHold(filter, lookup.hash)) return;
    const offset = offsets[positionOf(keys, lookup.key)];
    if (offset === undefined) return;
    const page = this.#log.cached(offset);
    if (page) return this.#search(page, lookup, reads);
    const read = reads.get(offset) ?? { offset, isData: filter !== undefined, lookups: [] };
    read.lookups.push(lookup);
    reads.set(offset, read);
  }

  #search(page: Page, lookup: Lookup, reads: Map<number, Read>): void {
    if (!('values' in page)) return this.#descend(page, lookup, reads);
    const at = positionOf(page.keys, lookup.key);
    if (page.keys[at] === lookup.key) lookup.value = page.values[at];
  }

  async #read({ offset, isData, lookups }: Read, reads: Map<number, Read>): Promise<void> {
    const page = await (isData ? this.#log.readData(offset, false) : this.#log.readIndex(offset));
    if (page) for (const lookup of lookups) this.#search(page, lookup, reads);
  }
}
