import { MeshError } from '../../../../model/errors.js';
import type { Digest } from '../../../../model/event/index.js';
import type { Limits } from '../../../../model/limits.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { PartitionLog, Retries } from '../partition-log.js';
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

/** What the retry windows of one worker hold in memory. */
export interface WindowMemory {
  bytes: number;
}

export interface WindowDependencies {
  readonly limits: Limits;
  readonly windowMemory: WindowMemory;
}

type Log = Pick<PartitionLog, 'isDense' | 'extent' | 'reader' | 'locate' | 'refresh'>;

/**
 * Knows the events that a log took in lately, so that a retry is stored only once. The newest
 * digests are in memory, and can be read back from the end of the log. The others are in a
 * `DigestLog`. An event with a note is the mesh's own copy of another, and is never in the window.
 */
export class DedupWindow implements Retries {
  readonly #context: ActorContext;
  readonly #log: Log;
  readonly #deps: WindowDependencies;
  readonly #marks: WindowMarks;
  readonly #saved: DigestLog;
  #unsaved = new DigestTable();
  #unsavedBytes = 0;
  /** What the last `prepare` found among the saved digests. */
  #found: DigestTable | undefined;
  #isLoaded = false;
  #isMarkWritten = false;
  #memoryBytes = 0;
  /** A failure can take seconds, so the other messages of its turn get it without waiting again. */
  #failure: MeshError | undefined;

  constructor(context: ActorContext, log: Log, deps: WindowDependencies) {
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
    const sinceMs = this.#context.clock.now() - this.#deps.limits.retryWindowMs;
    const recent = await this.#log.locate(sinceMs);
    const { endOffset } = this.#log.extent;
    if (recent < endOffset) this.#marks.mark(Math.max(recent, endOffset - SEARCH_OFFSETS_MAX));
  }

  /**
   * Must resolve just before these digests, of two numbers each, go to `find` and `add`.
   * `isCommitted` says that all the events that were added so far are stored.
   */
  async prepare(digests: readonly number[], isCommitted: boolean): Promise<void> {
    if (this.#failure) throw this.#failure;
    this.#checkMemory();
    try {
      const isMarkDue = this.#marks.isMarkDue;
      if (isMarkDue) await this.#log.refresh?.(true);
      if (this.#marks.savedEntries !== null) await this.#openSaved();
      if (this.mustRead) await this.#readUnsaved(Infinity);
      this.#isLoaded = true;
      const { endOffset } = this.#log.extent;
      const isWorthSaving = isMarkDue && this.#unsaved.size >= UNSAVED_EVENTS_MIN;
      if (isCommitted && (isWorthSaving || this.#mustSave(endOffset))) await this.#save(endOffset);
      this.#found = await this.#saved.find(digests);
      if (isMarkDue) this.#marks.mark(endOffset);
      // A broker stores the events before the turn's commit, and may be the only one to.
      if (!this.#log.isDense && (isMarkDue || !this.#isMarkWritten)) {
        this.#isMarkWritten = false;
        await this.#marks.write();
        this.#isMarkWritten = true;
      }
    } catch (error) {
      if (error instanceof MeshError) this.#failure = error;
      throw error;
    }
  }

  /** The offset of the event's stored copy. */
  find(digest: Digest): number | undefined {
    const offset = this.#unsaved.get(digest) ?? this.#found?.get(digest);
    return offset !== undefined && offset >= this.firstOffset ? offset : undefined;
  }

  add(digest: Digest, offset: number, bytes: number): void {
    this.#unsaved.set(digest[0], digest[1], offset);
    this.#unsavedBytes += bytes;
  }

  endTurn(): void {
    this.#failure = this.#found = undefined;
    this.#holdMemory(this.#unsaved.bytes + this.#saved.memoryBytes);
  }

  /** Saves the digests that a trim would take. All that was added must be stored. */
  async beforeTrim(beforeOffset: number): Promise<void> {
    if (beforeOffset <= this.#marks.unsavedOffset) return;
    const { endOffset } = this.#log.extent;
    await this.#save(this.#isLoaded ? endOffset : await this.#readUnsaved(beforeOffset));
    await this.#marks.write();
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
      'the retry window has no memory for more events; slow down, or raise runtime.limits.retryWindowBytes',
    );
  }

  #holdMemory(bytes: number): void {
    this.#deps.windowMemory.bytes += bytes - this.#memoryBytes;
    this.#memoryBytes = bytes;
  }

  #mustSave(endOffset: number): boolean {
    const offsets = Math.max(this.#unsaved.size, endOffset - this.#marks.unsavedOffset);
    return offsets >= UNSAVED_OFFSETS_MAX || this.#unsavedBytes >= UNSAVED_BYTES_MAX;
  }

  /** Resolves to the offset at which it stopped. */
  async #readUnsaved(beforeOffset: number): Promise<number> {
    const log = this.#log;
    const endOffset = Math.min(beforeOffset, log.extent.endOffset);
    let offset = Math.max(this.#marks.unsavedOffset, log.extent.firstOffset);
    // Other producers may have gone on writing to a broker for days while the mesh was away.
    for (let later = 0; offset < endOffset && later < SEARCH_OFFSETS_MAX;) {
      const { events, nextOffset } = await log.reader.scan(offset, Infinity);
      for (const event of events) {
        if (!event.note) this.add(event.digest, event.offset, event.bytes);
        if (!log.isDense && event.timeMs > this.#marks.writtenByMs) later += 1;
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
      await marks.write();
      // What a deposed owner has left there may be about an earlier log of this name.
      if ((await this.#saved.open(Infinity)) > 0) await this.#saved.destroy();
    }
    await this.#openSaved();
    marks.noteSaved(await this.#saved.append(this.#unsaved, marks.recentEntries), beforeOffset);
    this.#unsaved = new DigestTable();
    this.#unsavedBytes = 0;
  }
}
