import { Serial } from '../../lib/async.js';
import { entryOf } from '../../lib/collections.js';
import { checkHeld } from '../ports/fencing.js';
import type { Fence } from '../ports/index.js';
import { Chain, EMPTY_LOG, readLastCommit } from './chain.js';
import type { ChainHead, LogHead } from './commit.js';
import type { Layout, StreamLocation } from './layout.js';
import { RecordSearch } from './record-search.js';
import { WakeIndex } from './wake-index.js';

/** Storage is not told when an actor is passivated, so it lets go of what has not been used lately. */
const SWEEP_INTERVAL_MS = 60_000;

/** What this node has in memory for one actor. */
interface ActorSlot {
  readonly location: StreamLocation;
  readonly search: RecordSearch;
  readonly writes: Serial;
  chain?: Chain;
  users: number;
  isRecent?: boolean;
}

/** The chains that this node writes to. The state store and the event log are two views of them. */
export class Chains {
  readonly wakes: WakeIndex;
  readonly #layout: Layout;
  readonly #slots = new Map<string, ActorSlot>();
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_INTERVAL_MS).unref();

  constructor(layout: Layout) {
    this.#layout = layout;
    this.wakes = new WakeIndex(layout.wakes);
  }

  /** `isClaimed` says whether a chain that this node already holds at that epoch needs no write. */
  claim(
    fence: Fence,
    head: Partial<ChainHead>,
    isClaimed: (head: ChainHead) => boolean,
  ): Promise<Chain> {
    return this.#exclusively(fence.actor, async (slot) => {
      if (slot.chain?.head.epoch === fence.epoch && isClaimed(slot.chain.head)) return slot.chain;
      return (slot.chain = await Chain.claim(slot.location, this.wakes, fence, head));
    });
  }

  /** Runs a write, provided that the fence holds and `part` has not been removed since its claim. */
  write<T>(
    fence: Fence,
    part: 'isStateGone' | 'isLogGone',
    task: (chain: Chain, slot: ActorSlot) => Promise<T>,
  ): Promise<T> {
    return this.#exclusively(fence.actor, async (slot) => {
      if (slot.chain?.head.epoch !== fence.epoch)
        slot.chain = await Chain.resume(slot.location, this.wakes, fence);
      checkHeld(fence, slot.chain.head[part] ? undefined : slot.chain.head);
      return task(slot.chain, slot);
    });
  }

  async readLog<T>(
    actor: string,
    read: (search: RecordSearch, log: LogHead, lastSequence: number) => Promise<T>,
  ): Promise<T> {
    const { chain, location, search } = this.#slotOf(actor);
    const last = chain ?? (await readLastCommit(location));
    return read(search, last?.head.log ?? EMPTY_LOG, last?.sequence ?? 0);
  }

  close(): void {
    clearInterval(this.#sweeper);
  }

  #exclusively<T>(actor: string, task: (slot: ActorSlot) => Promise<T>): Promise<T> {
    const slot = this.#slotOf(actor);
    slot.users += 1;
    return slot.writes.run(async () => {
      try {
        return await task(slot);
      } catch (error) {
        slot.chain = undefined;
        throw error;
      } finally {
        slot.users -= 1;
      }
    });
  }

  #slotOf(actor: string): ActorSlot {
    const slot = entryOf(this.#slots, actor, () => {
      const location = this.#layout.locationOf(actor);
      return { location, search: new RecordSearch(location), writes: new Serial(), users: 0 };
    });
    slot.isRecent = true;
    return slot;
  }

  #sweep(): void {
    for (const [actor, slot] of this.#slots) {
      if (!slot.isRecent && slot.users === 0) this.#slots.delete(actor);
      slot.isRecent = false;
    }
  }
}
