import { hasCode } from '../../../../model/errors.js';
import { defineFormat } from '../../../../storage/ports/format.js';
import type { Fence, LogExtent } from '../../../../storage/ports/index.js';
import { confirmDamage, readFrom } from '../../../../storage/ports/log-read.js';
import type { ActorContext } from '../../../runtime/actor.js';
import { destroySideLog } from '../../../runtime/side-log.js';
import { fromStored, spillPageFormat, toStored } from '../cursor/stored.js';
import type { Unsettled } from '../cursor/types.js';

/** An entry says that a cursor's spill log may exist. */
export const SPILL_KEYS = 'spill/';
const markerFormat = defineFormat<null>('the marker of a spill log', 1);
/** Each trim is a write of its own, so it waits until it frees this many items. */
const TRIM_ITEMS_MIN = 4096;

export const itemsIn = ({ events, steppedOver }: Unsettled) => events.length + steppedOver.length;

/**
 * The log that holds one cursor's spilled pages. A page is appended before the commit that refers
 * to it, and trimmed after the commit that forgets it, so a crash leaves only pages that nobody reads.
 */
export class SpillLog {
  readonly #context: ActorContext;
  readonly #key: string;
  #extent: Pick<LogExtent, 'firstOffset' | 'endOffset'> | undefined;
  #exists: boolean;
  /** Events that fall due one by one all come from the same page. */
  #lastRead: { start: number; page: Unsettled } | undefined;

  constructor(context: ActorContext, subscription: string) {
    this.#context = context;
    this.#key = SPILL_KEYS + subscription;
    this.#exists = context.state.get(this.#key, markerFormat) !== undefined;
  }

  get exists(): boolean {
    return this.#exists;
  }

  /** Resolves to where the first of the pages starts. */
  async append(pages: readonly Unsettled[]): Promise<number> {
    const { state, storage } = this.#context;
    if (!this.#exists) {
      await this.#context.writeAhead([[this.#key, markerFormat.encode(null)]]);
      state.set(this.#key, markerFormat, null);
      this.#exists = true;
    }
    const { firstOffset, endOffset: start } = await this.#claim();
    let endOffset = start;
    const records = pages.map((page) => ({
      firstOffset: endOffset,
      endOffset: (endOffset += itemsIn(page)),
      timeMs: 0,
      bytes: spillPageFormat.encode(toStored(page)),
    }));
    await storage.log.append(this.#fence, records);
    this.#extent = { firstOffset, endOffset };
    return start;
  }

  /** Undefined if the page is damaged. */
  async read(start: number): Promise<Unsettled | undefined> {
    if (this.#lastRead?.start === start) return this.#lastRead.page;
    const { storage, logger } = this.#context;
    const { actor } = this.#fence;
    const [record] = (await readFrom(storage.log, actor, start, 1)).records;
    if (!record) return undefined;
    try {
      const page = fromStored(spillPageFormat.decode(record.bytes));
      this.#lastRead = { start, page };
      return page;
    } catch (error) {
      if (!hasCode(error, 'RECORD_UNREADABLE')) throw error;
      await confirmDamage(storage.log, actor, record);
      logger.error({ actor, cause: error.message }, 'skipping waiting events that cannot be read');
      return undefined;
    }
  }

  /** No committed page may start before the offset. With Infinity, the log itself goes. */
  async trim(beforeOffset: number): Promise<void> {
    if (beforeOffset === Infinity) return this.destroy();
    if (beforeOffset - (await this.#claim()).firstOffset < TRIM_ITEMS_MIN) return;
    this.#extent = await this.#context.storage.log.trim(this.#fence, beforeOffset);
  }

  async destroy(): Promise<void> {
    await destroySideLog(this.#context.storage, this.#fence);
    this.#context.state.delete(this.#key);
    this.#exists = false;
    this.#extent = this.#lastRead = undefined;
  }

  get #fence(): Fence {
    const { fence } = this.#context;
    return { ...fence, actor: `${this.#key}/${fence.actor}` };
  }

  async #claim(): Promise<Pick<LogExtent, 'firstOffset' | 'endOffset'>> {
    return (this.#extent ??= await this.#context.storage.log.claim(this.#fence));
  }
}
