import { sum } from '../../../lib/collections.js';
import type { Subscription } from '../../../model/subscription.js';
import type { ActorContext } from '../../runtime/actor.js';
import { Cursor } from './cursor/cursor.js';
import { CursorStore } from './cursor/cursor-store.js';
import { policyOf } from './cursor/policy.js';
import type { SpillPage } from './cursor/stored.js';
import type { CursorEnvironment, CursorPolicy, CursorSnapshot } from './cursor/types.js';
import { Spill } from './spill/spill.js';
import { SpillLog } from './spill/spill-log.js';

/** A cursor that has only read on is stored after so many events, to bound the reading after a crash. */
const CHECKPOINT_EVENTS = 50_000;

/** A cursor with its spill, and how they get into storage. */
export class CursorState {
  cursor: Cursor;
  spill: Spill;
  readonly #context: ActorContext;
  readonly #store: CursorStore;
  readonly #spillLog: SpillLog;
  /** Retention has stopped waiting for the delivered events before this offset. */
  #deadLetterBefore = 0;
  /** Retention has taken the events before this offset, and the spill still has some that were never sent. */
  #loseBefore = 0;
  #storedPosition: number;
  /** Where the oldest page starts that storage refers to. */
  #storedSpillStart: number;

  constructor(context: ActorContext, subscription: Subscription, start: number, nowMs: number) {
    const { incarnation, generation } = subscription;
    this.#context = context;
    this.#store = new CursorStore(context.state, incarnation);
    this.#spillLog = new SpillLog(context, incarnation);
    const stored = this.#store.load();
    this.cursor = new Cursor(policyOf(subscription), stored ?? { position: start });
    this.spill = this.#spillOf(stored?.pages ?? []);
    this.#storedPosition = this.cursor.read.position;
    this.#storedSpillStart = this.spill.start;
    if (!stored) return;
    if (stored.generation !== generation) this.seek(start);
    if (stored.epoch !== context.fence.epoch) this.cursor.takeOver(nowMs);
    if ((stored.filtersChangedAtMs ?? 0) !== (subscription.filtersChangedAtMs ?? 0))
      this.cursor.read.rewind();
  }

  /** Events that have been read and are not settled, wherever they are. */
  get unsettled(): number {
    const { size, steppedOverCount } = this.cursor.events;
    return size + steppedOverCount + this.spill.totals.events;
  }

  get isEmpty(): boolean {
    return this.#items === 0;
  }

  /** Every offset before this is settled. It walks what is in memory. */
  get settledBefore(): number {
    const { events, read } = this.cursor;
    let lowest = Math.min(read.position, this.spill.firstOffset);
    for (const { offset } of events.values()) lowest = Math.min(lowest, offset);
    for (const { first } of events.steppedOver.values()) lowest = Math.min(lowest, first);
    return lowest;
  }

  /** The lowest offset that was delivered and is not settled. */
  get firstSent(): number {
    let lowest = this.spill.firstSent;
    for (const { offset, deliveryCount } of this.cursor.events.values())
      if (deliveryCount > 0) lowest = Math.min(lowest, offset);
    return lowest;
  }

  /** After a crash it would read on from here. */
  get storedPosition(): number {
    return this.#storedPosition;
  }

  get hasSpill(): boolean {
    return this.#spillLog.exists;
  }

  /** `tendSpill` has work to do, whether or not there are consumers. */
  get needsTending(): boolean {
    if (!this.hasSpill) return false;
    return this.spill.pageCount === 0 || this.#loseBefore > 0 || this.#hasSpilledDeadLetters;
  }

  /** Forgets every unsettled event, and goes on from the position. Only the counts stay. */
  seek(position: number): void {
    this.#deadLetterBefore = this.#loseBefore = 0;
    this.#replace(this.cursor.policy, { position, counts: this.cursor.read.counts }, []);
  }

  /** The subscription has been deleted. */
  forget(): void {
    this.#store.delete();
  }

  setPolicy(policy: CursorPolicy): void {
    this.#replace(policy, this.cursor.snapshot(), this.spill.summaries());
  }

  /** Has the read position stored, although nothing else has happened. False if it is already. */
  checkpoint(): boolean {
    const isBehind = this.cursor.read.position !== this.#storedPosition;
    this.cursor.read.isTouched ||= isBehind;
    return isBehind;
  }

  /** Drops the events before an offset that were never sent. Returns about how many there are. */
  loseUnsentBefore(offset: number): number {
    const from = this.#loseBefore;
    const isNewlyLost = ({ firstUnsent = Infinity }: SpillPage) =>
      from <= firstUnsent && firstUnsent < offset;
    const spilled = sum(this.spill.summaries().filter(isNewlyLost), ({ unsent = 0 }) => unsent);
    if (spilled > 0 || from > 0) this.#loseBefore = Math.max(from, offset);
    return this.cursor.loseUnsentBefore(offset) + spilled;
  }

  /** Makes pending dead letters of the unsettled events before an offset that were sent. */
  deadLetterSentBefore(offset: number): void {
    this.#deadLetterBefore = offset;
    this.cursor.deadLetterSentBefore(offset, 'retention');
  }

  /** Call it once in a turn, before anything is spilled or stored: it frees what a commit has given up. */
  async tendSpill(env: CursorEnvironment): Promise<void> {
    const { spill } = this;
    await this.#spillLog.trim(this.#storedSpillStart);
    if (this.#deadLetterBefore > 0 && spill.firstSent >= this.#deadLetterBefore)
      this.#deadLetterBefore = 0;
    if (this.#loseBefore > 0) {
      await (spill.isIndexed ? spill.takeBefore(this.#loseBefore, false, env) : spill.indexSome());
      this.cursor.loseUnsentBefore(this.#loseBefore);
      if (spill.firstUnsent >= this.#loseBefore) this.#loseBefore = 0;
    } else if (!this.#hasSpilledDeadLetters) {
      if (spill.isIndexed && spill.isFragmented) await spill.takeOldest(env);
    } else if (!spill.isIndexed) {
      await spill.indexSome();
    } else if (spill.firstSent < this.#deadLetterBefore) {
      await spill.takeBefore(this.#deadLetterBefore, true, env);
      this.deadLetterSentBefore(this.#deadLetterBefore);
    } else {
      await spill.takeDue(env);
    }
  }

  /** Puts what has changed into the turn's commit. Returns whether there was anything to store. */
  store({ generation, filtersChangedAtMs }: Subscription): boolean {
    const { cursor, spill } = this;
    const { position, isTouched } = cursor.read;
    if (!isTouched && !spill.isChanged && position - this.#storedPosition < CHECKPOINT_EVENTS)
      return false;
    const { epoch } = this.#context.fence;
    this.#store.write(
      { pages: spill.takeChange(), generation, epoch, filtersChangedAtMs, ...cursor.takeChange() },
      this.#items,
      () => ({ pages: spill.summaries(), ...cursor.snapshot() }),
    );
    this.#storedPosition = position;
    this.#storedSpillStart = spill.start;
    return true;
  }

  /**
   * Retention has stopped waiting for some, or they were blocked under an earlier policy. They come
   * back a page at a time, so that they do not pile up in memory.
   */
  get #hasSpilledDeadLetters(): boolean {
    const { spill } = this;
    const { events, policy, read } = this.cursor;
    if (events.pendingDeadLetters.size > 0) return false;
    if (this.#deadLetterBefore > 0 && spill.firstSent < this.#deadLetterBefore) return true;
    const hasRoom = events.schedule.readyKeys < read.capacity;
    return policy.onExhausted === 'deadLetter' && spill.totals.blocked > 0 && hasRoom;
  }

  get #items(): number {
    const { size, steppedOver } = this.cursor.events;
    return size + steppedOver.size + this.spill.pageCount;
  }

  #replace(
    policy: CursorPolicy,
    start: Pick<CursorSnapshot, 'position'> & Partial<CursorSnapshot>,
    pages: readonly SpillPage[],
  ): void {
    this.cursor = new Cursor(policy, start);
    this.cursor.read.isTouched = true;
    this.spill = this.#spillOf(pages);
    this.#store.reset();
  }

  #spillOf(pages: readonly SpillPage[]): Spill {
    return new Spill(this.cursor, this.#spillLog, pages, () => this.#context.clock.random());
  }
}
