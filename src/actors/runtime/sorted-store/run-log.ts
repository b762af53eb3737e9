import { ignore } from '../../../lib/async.js';
import type { Cached } from '../../../lib/cache-budget.js';
import { groupWithin } from '../../../lib/collections.js';
import { hasCode, MeshError } from '../../../model/errors.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { Fence, LogRecord } from '../../../storage/ports/index.js';
import { confirmDamage, incompleteRead, readFrom } from '../../../storage/ports/log-read.js';
import { destroySideLog } from '../side-log.js';
import { type Entries, ENTRY_OVERHEAD_BYTES } from './entries.js';
import type { StoreSettings } from './settings.js';

/** An append fits into a journal's frame and a NATS message. */
const APPEND_BYTES = 512 * 1024;
/** JetStream reads a whole append to give one page of it. */
const APPEND_PAGES_MAX = 16;
/** How much is read at once by those who go through a run in order. */
const READ_AHEAD_BYTES = 192 * 1024;

/** Tombstones count among the bytes, but are no values. */
export interface Amount {
  readonly values: number;
  readonly bytes: number;
}

export interface DataPage extends Entries {
  /** What was written to the run before this page. */
  readonly before: Amount;
}

/** Lists pages that are earlier in the log, each with its last key. */
export interface IndexPage {
  readonly keys: string[];
  readonly offsets: number[];
  /** Of all the keys in those pages, if they are data pages. */
  readonly filter?: Uint8Array;
}

export type Page = DataPage | IndexPage;

/** A page says where it belongs, since a back end's keys have no checksum of ours. */
const pageFormat = defineFormat<[run: string, offset: number, Page]>('a page of a sorted store', 1);

/** The side log of one run, with a page at each offset. No other run ever has its name. */
export class RunLog {
  readonly #settings: StoreSettings;
  readonly #id: string;
  readonly #fence: Fence;
  readonly #cached = new Map<number, Cached & { page: Page }>();
  readonly #damaged = new Set<number>();
  /** Undefined until it is claimed. */
  #endOffset: number | undefined;

  constructor(settings: StoreSettings, id: string) {
    const { fence } = settings.context;
    this.#settings = settings;
    this.#id = id;
    this.#fence = { ...fence, actor: `${settings.name}/${id}/${fence.actor}` };
  }

  /** Resolves to its end, which is past any pages that a failed turn has left. */
  async claim(lastOffset = -1): Promise<number> {
    if (this.#endOffset !== undefined) return this.#endOffset;
    const { context } = this.#settings;
    const { endOffset } = await context.storage.log.claim(this.#fence);
    if (endOffset === 0) {
      // A deposed owner's claim may have brought back a log that its successor has destroyed.
      await context.writeAhead([]).catch(async (error: unknown) => {
        if (hasCode(error, 'FENCED')) await this.destroy().catch(ignore);
        throw error;
      });
    }
    if (endOffset <= lastOffset) throw incompleteRead(this.#fence.actor, lastOffset);
    return (this.#endOffset = endOffset);
  }

  async append(pages: readonly Page[]): Promise<void> {
    const start = await this.claim();
    const records = pages.map((page, index): LogRecord => {
      const bytes = pageFormat.encode([this.#id, start + index, page]);
      return { firstOffset: start + index, endOffset: start + index + 1, timeMs: 0, bytes };
    });
    this.#endOffset = undefined;
    const shareOf = ({ bytes }: LogRecord) =>
      Math.max(bytes.length, APPEND_BYTES / APPEND_PAGES_MAX);
    for (const group of groupWithin(records, APPEND_BYTES, shareOf))
      await this.#settings.context.storage.log.append(this.#fence, group);
    this.#endOffset = start + records.length;
  }

  cached(offset: number): Page | undefined {
    return this.#cached.get(offset)?.page;
  }

  /** An index page is written twice in a row, since its loss would take many pages with it. */
  async readIndex(offset: number): Promise<IndexPage | undefined> {
    const page = await this.#read(offset, 1, true).catch((error: unknown) => {
      if (!hasCode(error, 'RECORD_UNREADABLE')) throw error;
      return this.#read(offset + 1, 1, true).catch(this.#skipDamage);
    });
    return page as IndexPage | undefined;
  }

  /** A page that is read for single keys is not cached, where it would push out the filters. */
  async readData(offset: number, isInOrder: boolean): Promise<DataPage | undefined> {
    const reading = this.#read(offset, isInOrder ? READ_AHEAD_BYTES : 1, isInOrder);
    return (await reading.catch(this.#skipDamage)) as DataPage | undefined;
  }

  forgetBefore(offset: number): void {
    for (const [own, cached] of this.#cached)
      if (own < offset) this.#settings.worker.cache.remove(cached);
  }

  /** Resolves to its new first offset. It may free less than it is asked. */
  async trim(beforeOffset: number): Promise<number> {
    await this.claim();
    return (await this.#settings.context.storage.log.trim(this.#fence, beforeOffset)).firstOffset;
  }

  destroy(): Promise<void> {
    return destroySideLog(this.#settings.context.storage, this.#fence);
  }

  async #read(offset: number, maxBytes: number, isKept: boolean): Promise<Page> {
    const cached = this.cached(offset);
    if (cached) return cached;
    const { storage, logger } = this.#settings.context;
    const { actor } = this.#fence;
    const [record, ...ahead] = (await readFrom(storage.log, actor, offset, maxBytes)).records;
    if (!record) throw incompleteRead(actor, offset);
    try {
      // Damage among these is reported when they are needed.
      for (const own of ahead) this.#open(own, own.firstOffset, isKept);
    } catch (error) {
      if (!hasCode(error, 'RECORD_UNREADABLE')) throw error;
    }
    try {
      return this.#open(record, offset, isKept);
    } catch (error) {
      if (!hasCode(error, 'RECORD_UNREADABLE') || this.#damaged.has(offset)) throw error;
      await confirmDamage(storage.log, actor, record);
      this.#damaged.add(offset);
      logger.error({ actor, offset, cause: error.message }, 'a stored page cannot be read');
      this.#settings.onDamage?.();
      throw error;
    }
  }

  #open(record: LogRecord, offset: number, isKept: boolean): Page {
    // A copy, since a view would keep alive the whole message that it arrived in.
    const [id, ownOffset, page] = pageFormat.decode(
      isKept ? Buffer.from(record.bytes) : record.bytes,
    );
    if (id !== this.#id || ownOffset !== offset)
      throw new MeshError('RECORD_UNREADABLE', 'a page of a sorted store is in the wrong place');
    if (isKept && !this.#cached.has(offset)) {
      const bytes = record.bytes.length + ENTRY_OVERHEAD_BYTES * page.keys.length;
      const cached = { page, bytes, evict: () => void this.#cached.delete(offset) };
      this.#cached.set(offset, cached);
      this.#settings.worker.cache.add(cached);
    }
    return page;
  }

  readonly #skipDamage = (error: unknown): undefined => {
    if (!hasCode(error, 'RECORD_UNREADABLE') || !this.#settings.onDamage) throw error;
  };
}
