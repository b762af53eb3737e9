import { range } from '../../../../lib/collections.js';
import { asBuffer } from '../../../../lib/json/text.js';
import { hasCode } from '../../../../model/errors.js';
import { defineFormat } from '../../../../storage/ports/format.js';
import type { Fence, LogExtent, LogRecord } from '../../../../storage/ports/index.js';
import { confirmDamage, readFrom } from '../../../../storage/ports/log-read.js';
import type { ActorContext } from '../../../runtime/actor.js';
import { destroySideLog } from '../../../runtime/side-log.js';
import { DigestTable } from './digest-table.js';
import { Fingerprints, PAGE_ENTRIES } from './fingerprints.js';

/** An entry is the two halves of a digest and its event's offset, each big-endian. */
const NUMBER_BYTES = 6;
const ENTRY_BYTES = 3 * NUMBER_BYTES;
/** A read of this many keeps the worker busy for a few milliseconds. */
const READ_ENTRIES_MAX = 16 * PAGE_ENTRIES;
/** Entries that are read back go into so many tables, so that they can be forgotten in steps. */
const LOADED_TABLES = 4;

const entriesFormat = defineFormat<Uint8Array>('a record of digests', 1);

type OnEntry = (first: number, second: number, offset: number, entry: number) => void;

/**
 * The digests of a log's recent events, in a second log. They are quicker to read back than the
 * events, and outlast them if retention is short. Memory holds only their fingerprints.
 */
export class DigestLog {
  readonly #context: ActorContext;
  readonly #fence: Fence;
  #fingerprints = new Fingerprints();
  /** Undefined until it is claimed, and after a write whose outcome is unknown. */
  #extent: Pick<LogExtent, 'firstOffset' | 'endOffset'> | undefined;
  /** The entries that are of use and have fingerprints. */
  #firstEntry = 0;
  #endEntry = 0;

  constructor(context: ActorContext) {
    this.#context = context;
    this.#fence = { ...context.fence, actor: `digests/${context.fence.actor}` };
  }

  get memoryBytes(): number {
    return this.#fingerprints.bytes;
  }

  get isOpen(): boolean {
    return this.#extent !== undefined;
  }

  /** Reads back the entries from this one on, unless it is open. Resolves to the number of the next. */
  async open(firstEntry: number): Promise<number> {
    if (this.#extent) return this.#endEntry;
    const extent = await this.#context.storage.log.claim(this.#fence);
    const { firstOffset, endOffset } = extent;
    this.#firstEntry = Math.min(endOffset, Math.max(firstEntry, firstOffset));
    const from = Math.max(this.#firstEntry, this.#endEntry);
    const expected = Math.ceil((endOffset - from) / LOADED_TABLES);
    await this.#read(from, endOffset, (first, second, _, entry) => {
      this.#fingerprints.add(first, second, entry, expected);
      this.#endEntry = entry + 1;
    });
    this.#extent = extent;
    return (this.#endEntry = endOffset);
  }

  /** It must be open. `expected` is about how many entries will soon follow. */
  async append(digests: DigestTable, expected: number): Promise<number> {
    const start = this.#endEntry;
    const bytes = Buffer.allocUnsafe(digests.size * ENTRY_BYTES);
    let at = 0;
    digests.forEach((first, second, offset) => {
      at = bytes.writeUIntBE(first, at, NUMBER_BYTES);
      at = bytes.writeUIntBE(second, at, NUMBER_BYTES);
      at = bytes.writeUIntBE(offset, at, NUMBER_BYTES);
    });
    const records = range(Math.ceil(digests.size / PAGE_ENTRIES)).map((page): LogRecord => {
      const from = page * PAGE_ENTRIES;
      const to = Math.min(from + PAGE_ENTRIES, digests.size);
      const own = entriesFormat.encode(bytes.subarray(from * ENTRY_BYTES, to * ENTRY_BYTES));
      return { firstOffset: start + from, endOffset: start + to, timeMs: 0, bytes: own };
    });

    const firstOffset = this.#extent?.firstOffset ?? 0;
    this.#extent = undefined;
    await this.#context.storage.log.append(this.#fence, records);
    const room = Math.max(expected, digests.size);
    digests.forEach((first, second) =>
      this.#fingerprints.add(first, second, this.#endEntry++, room),
    );
    this.#extent = { firstOffset, endOffset: this.#endEntry };
    return this.#endEntry;
  }

  /** The latest offset of each digest that it holds. Only a whole digest counts as a match. */
  async find(digests: readonly number[]): Promise<DigestTable | undefined> {
    const pages = this.#fingerprints.pagesOf(digests);
    if (pages.size === 0) return undefined;
    const wanted = new DigestTable();
    for (let at = 0; at < digests.length; at += 2)
      wanted.set(digests[at] ?? 0, digests[at + 1] ?? 0, 0);
    const found = new DigestTable();
    for (const page of pages) {
      const end = Math.min(page + PAGE_ENTRIES, this.#endEntry);
      await this.#read(Math.max(page, this.#firstEntry), end, (first, second, offset) => {
        if (wanted.get([first, second]) === undefined) return;
        found.set(first, second, Math.max(offset, found.get([first, second]) ?? 0));
      });
    }
    return found;
  }

  async forgetBefore(entry: number): Promise<void> {
    if (entry <= this.#firstEntry) return;
    this.#firstEntry = entry;
    this.#fingerprints.forgetBefore(entry, this.#endEntry);
    for (let before = -1; this.#extent && this.#extent.firstOffset > before;) {
      before = this.#extent.firstOffset;
      if (before < entry) this.#extent = await this.#context.storage.log.trim(this.#fence, entry);
    }
  }

  async destroy(): Promise<void> {
    this.#fingerprints = new Fingerprints();
    this.#extent = undefined;
    this.#firstEntry = this.#endEntry = 0;
    await destroySideLog(this.#context.storage, this.#fence);
  }

  async #read(from: number, end: number, onEntry: OnEntry): Promise<void> {
    const { log } = this.#context.storage;
    for (let entry = from; entry < end;) {
      const maxBytes = Math.min(end - entry, READ_ENTRIES_MAX) * ENTRY_BYTES;
      const { records, nextOffset } = await readFrom(log, this.#fence.actor, entry, maxBytes);
      for (const record of records) {
        const bytes = await this.#decode(record);
        const last = Math.min(end, record.endOffset);
        for (; bytes && entry < last; entry++) {
          const at = (entry - record.firstOffset) * ENTRY_BYTES;
          onEntry(
            bytes.readUIntBE(at, NUMBER_BYTES),
            bytes.readUIntBE(at + NUMBER_BYTES, NUMBER_BYTES),
            bytes.readUIntBE(at + 2 * NUMBER_BYTES, NUMBER_BYTES),
            entry,
          );
        }
        entry = record.endOffset;
      }
      entry = nextOffset;
    }
  }

  async #decode(record: LogRecord): Promise<Buffer | undefined> {
    const { bytes, firstOffset, endOffset } = record;
    try {
      return asBuffer(entriesFormat.decode(bytes));
    } catch (error) {
      if (!hasCode(error, 'RECORD_UNREADABLE')) throw error;
      await confirmDamage(this.#context.storage.log, this.#fence.actor, record);
      this.#context.logger.error(
        { actor: this.#fence.actor, count: endOffset - firstOffset, cause: error.message },
        'a record of digests cannot be read, so retries of its events are stored again',
      );
      return undefined;
    }
  }
}
