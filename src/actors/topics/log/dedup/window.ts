import { MeshError } from '../../../../model/errors.js';
import type { Digest } from '../../../../model/event/index.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { TopicsDependencies } from '../../dependencies.js';
import type { PartitionLog, WindowUpkeep } from '../partition-log.js';
import { TurnFailure } from '../turn-failure.js';
import { DigestLog } from './digest-log.js';
import { DigestTable } from './digest-table.js';
import { WindowMarks } from './window-marks.js';

/** Digests are saved once their events take this much of the log, which a new owner must read. */
const UNSAVED_OFFSETS_MAX = 16_384;
const UNSAVED_BYTES_MAX = 16 * 1024 * 1024;
/** They are saved at each step of the window too, unless they are too few to be worth a write. */
const UNSAVED_EVENTS_MIN = 256;
/** Limits a search for the mesh's own recent writes, in a log that others may have filled. */
export const SEARCH_OFFSETS_MAX = 100_000;

/** The offset of an event's stored copy, if the window has one. */
export type FindDuplicate = (digest: Digest) => number | undefined;

type WindowLog = Pick<PartitionLog, 'isShared' | 'extent' | 'reader' | 'locate' | 'refresh'>;

/**
 * Knows the digests of the events that a log took in lately, so that a retry is stored only once.
 *
 * - `WindowMarks` says at which offset the window begins, and moves that on as time passes.
 * - The newest digests are unsaved: they are in memory, and a new owner reads them from the log.
 * - The older ones are saved in a `DigestLog`, which keeps only their fingerprints in memory.
 *
 * An event with a note is the mesh's own copy of another, and is never in the window.
 */
export class DedupWindow implements WindowUpkeep {
  readonly #context: ActorContext;
  readonly #log: WindowLog;
  readonly #deps: TopicsDependencies;
  readonly #marks: WindowMarks;
  readonly #saved: DigestLog;
  readonly #failure = new TurnFailure();
  #unsaved = new DigestTable();
  /** The size of the events whose digests are unsaved. */
  #unsavedBytes = 0;
  /** Whether the digests that an earlier owner left unsaved have been read from the log. */
  #isLoaded = false;
  /** This window's part of the worker's `windowMemory`. */
  #memoryBytes = 0;

  constructor(context: ActorContext, log: WindowLog, deps: TopicsDependencies) {
    this.#context = context;
    this.#log = log;
    this.#deps = deps;
    this.#marks = new WindowMarks(context, deps.limits.retryWindowMs);
    this.#saved = new DigestLog(context);
  }

  get firstOffset(): number {
    return this.#marks.first?.offset ?? Infinity;
  }

  /** Whether the next `prepare` reads the end of the log, which must then show all earlier writes. */
  get mustRead(): boolean {
    return !this.#isLoaded && this.#marks.first !== undefined;
  }

  get hasExpired(): boolean {
    return this.#marks.hasExpired;
  }

  get wakeAtMs(): number {
    return this.#marks.emptyAtMs;
  }

  /** Finds the window of a log that an earlier release wrote, by the times of its records. */
  async adopt(): Promise<void> {
    if (this.#marks.isStored || this.#log.extent.endOffset === 0) return;
    const sinceMs = this.#context.clock.wallMs() - this.#deps.limits.retryWindowMs;
    const recent = await this.#log.locate(sinceMs);
    const { endOffset } = this.#log.extent;
    if (recent < endOffset) this.#marks.mark(Math.max(recent, endOffset - SEARCH_OFFSETS_MAX));
  }

  /**
   * Readies the window for these digests, of two numbers each, which must then be looked up and
   * added at once. `isCommitted` says that all the events that were added so far are stored.
   */
  prepare(digests: readonly number[], isCommitted: boolean): Promise<FindDuplicate> {
    this.#checkMemory();
    return this.#failure.attempt(async () => {
      const marks = this.#marks;
      const { isMarkDue } = marks;
      if (isMarkDue) await this.#log.refresh(true);
      if (marks.savedEntries !== null && !this.#saved.isOpen) await this.#openSaved();
      if (this.mustRead) await this.#readUnsaved(Infinity);
      this.#isLoaded = true;

      const { endOffset } = this.#log.extent;
      if (isCommitted && this.#isSaveDue(endOffset, isMarkDue)) await this.#save(endOffset);
      const saved = await this.#saved.find(digests);
      if (isMarkDue) marks.mark(endOffset);
      // A shared log keeps the events even if the commit fails, so their mark must be stored first.
      if (this.#log.isShared && !marks.isLastMarkWritten) await marks.writeAhead();

      return (digest) => {
        const offset = this.#unsaved.get(digest) ?? saved?.get(digest);
        return offset !== undefined && offset >= this.firstOffset ? offset : undefined;
      };
    });
  }

  add(digest: Digest, offset: number, bytes: number): void {
    this.#unsaved.set(digest[0], digest[1], offset);
    this.#unsavedBytes += bytes;
  }

  endTurn(): void {
    this.#failure.endTurn();
    this.#holdMemory(this.#unsaved.bytes + this.#saved.memoryBytes);
  }

  /** Saves the digests that a trim would take. All that was added must be stored. */
  async beforeTrim(beforeOffset: number): Promise<void> {
    if (beforeOffset <= this.#marks.unsavedOffset) return;
    const { endOffset } = this.#log.extent;
    await this.#save(this.#isLoaded ? endOffset : await this.#readUnsaved(beforeOffset));
    await this.#marks.writeAhead();
  }

  async expire(): Promise<void> {
    this.#marks.dropExpired();
    const kept = new DigestTable();
    const { firstOffset } = this;
    this.#unsaved.forEach((first, second, offset) => {
      if (offset >= firstOffset) kept.set(first, second, offset);
    });
    this.#unsaved = kept;
    if (kept.size === 0) this.#unsavedBytes = 0;
    const { first } = this.#marks;
    if (first) return this.#saved.forgetBefore(first.entry);
    await this.destroy();
    this.#marks.noteSaved(null);
  }

  /** Removes what it has stored outside the actor's state. */
  async destroy(): Promise<void> {
    if (this.#marks.savedEntries !== null) await this.#saved.destroy();
  }

  dispose(): void {
    this.#holdMemory(0);
  }

  /** This window's memory is counted twice, so large windows are refused before small ones. */
  #checkMemory(): void {
    const { limits, windowMemory } = this.#deps;
    if (windowMemory.bytes + this.#memoryBytes <= limits.retryWindowBytes) return;
    throw new MeshError(
      'OVERLOADED',
      'the deduplication window has no memory for more events; slow down, or raise runtime.limits.retryWindowBytes',
    );
  }

  #holdMemory(bytes: number): void {
    this.#deps.windowMemory.bytes += bytes - this.#memoryBytes;
    this.#memoryBytes = bytes;
  }

  #isSaveDue(endOffset: number, isMarkDue: boolean): boolean {
    if (isMarkDue && this.#unsaved.size >= UNSAVED_EVENTS_MIN) return true;
    const offsets = Math.max(this.#unsaved.size, endOffset - this.#marks.unsavedOffset);
    return offsets >= UNSAVED_OFFSETS_MAX || this.#unsavedBytes >= UNSAVED_BYTES_MAX;
  }

  /** Reads the unsaved digests from the log. Resolves to the offset at which it stopped. */
  async #readUnsaved(beforeOffset: number): Promise<number> {
    const log = this.#log;
    const endOffset = Math.min(beforeOffset, log.extent.endOffset);
    let offset = Math.max(this.#marks.unsavedOffset, log.extent.firstOffset);
    // Other producers may have gone on writing to a shared log for days while the mesh was away.
    for (let foreign = 0; offset < endOffset && foreign < SEARCH_OFFSETS_MAX;) {
      const { events, nextOffset } = await log.reader.scan(offset, Infinity);
      for (const event of events) {
        if (!event.note) this.add(event.digest, event.offset, event.bytes);
        if (log.isShared && event.timeMs > this.#marks.writtenByMs) foreign += 1;
      }
      offset = Math.max(nextOffset, log.extent.firstOffset);
      if (this.#unsaved.size >= UNSAVED_OFFSETS_MAX) await this.#save(offset);
    }
    return Math.max(offset, endOffset);
  }

  async #openSaved(): Promise<void> {
    this.#marks.noteSaved(await this.#saved.open(this.#marks.first?.entry ?? Infinity));
  }

  /** The unsaved digests must include those of all the events before the offset. */
  async #save(beforeOffset: number): Promise<void> {
    const marks = this.#marks;
    if (this.#unsaved.size === 0) {
      marks.noteSaved(marks.savedEntries, beforeOffset);
      return;
    }
    if (marks.savedEntries === null) {
      // The state must name the digest log first, or a crash would leave that behind for good.
      marks.noteSaved(0);
      await marks.writeAhead();
      // What a deposed owner has left there may be about an earlier log of this name.
      if ((await this.#saved.open(Infinity)) > 0) await this.#saved.destroy();
    }
    await this.#openSaved();
    marks.noteSaved(await this.#saved.append(this.#unsaved, marks.recentEntries), beforeOffset);
    this.#unsaved = new DigestTable();
    this.#unsavedBytes = 0;
  }
}
