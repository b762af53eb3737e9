import { defineFormat } from '../../../../storage/ports/format.js';
import type { ActorContext } from '../../../runtime/actor.js';

/** The window moves in so many steps, and so lasts up to one step longer than it must. */
const STEPS = 8;

/** Where one step of the window begins. It ends where the next begins. */
export interface Mark {
  readonly offset: number;
  /** The digest log has nothing of this step before this entry. */
  readonly entry: number;
  /** The uptime at which its events are forgotten. */
  readonly untilMs: number;
}

interface StoredMarks {
  /** The id of the process whose uptime the marks are in. */
  readonly boot: string;
  /** Its uptime and its wall clock when the last mark was made. */
  readonly markedAtMs: number;
  readonly markedAtWallMs: number;
  readonly marks: readonly Mark[];
  /** The digest log has the window's events before this offset. */
  readonly savedOffset: number;
  /** The end of the digest log, or null while there is none. */
  readonly savedEntries: number | null;
}

const windowFormat = defineFormat<StoredMarks>('a deduplication window', 1);
const WINDOW_KEY = 'retry-window';

/**
 * Which part of a log is in the deduplication window, as kept in the actor's state. It ages by the
 * uptime of its process, never by the wall clock. Another process cannot tell how much time has
 * passed, so it goes on from the age that the window had at its last mark.
 */
export class WindowMarks {
  readonly #context: ActorContext;
  readonly #windowMs: number;
  #stored: StoredMarks;
  #isLastMarkWritten = false;

  constructor(context: ActorContext, windowMs: number) {
    const { state, processId, clock } = context;
    const stored = state.get(WINDOW_KEY, windowFormat);
    this.#context = context;
    this.#windowMs = windowMs;
    const never = { markedAtMs: 0, markedAtWallMs: 0, savedOffset: 0, savedEntries: null };
    this.#stored = stored ?? { ...never, boot: processId, marks: [] };
    if (!stored?.marks.length || stored.boot === processId) return;
    const markedAtMs = clock.uptimeMs();
    const marks = stored.marks.map((mark) => ({
      ...mark,
      untilMs: mark.untilMs - stored.markedAtMs + markedAtMs,
    }));
    this.#change({ boot: processId, markedAtMs, marks });
  }

  /** False for a log that only an earlier release or other producers have written. */
  get isStored(): boolean {
    return this.#context.state.keys(WINDOW_KEY).length > 0;
  }

  /** Whether `writeAhead` has stored the last mark. */
  get isLastMarkWritten(): boolean {
    return this.#isLastMarkWritten;
  }

  /** Undefined while the window is empty. */
  get first(): Mark | undefined {
    return this.#stored.marks[0];
  }

  /** Whether an event that comes now would be forgotten too soon without a new mark. */
  get isMarkDue(): boolean {
    const untilMs = this.#stored.marks.at(-1)?.untilMs ?? -Infinity;
    return untilMs < this.#context.clock.uptimeMs() + this.#windowMs;
  }

  get hasExpired(): boolean {
    return (this.first?.untilMs ?? Infinity) < this.#context.clock.uptimeMs();
  }

  /** When it will be empty, by the steady clock. */
  get emptyAtMs(): number {
    const last = this.#stored.marks.at(-1);
    if (!last) return Infinity;
    const { clock } = this.#context;
    // The steady clock is rounded down, and must not reach this time before the mark has expired.
    return clock.now() + Math.ceil(last.untilMs - clock.uptimeMs()) + 1;
  }

  /** By the wall clock as it was, nothing in the window was written after this. */
  get writtenByMs(): number {
    return this.#stored.markedAtWallMs + this.#windowMs;
  }

  /** From here on, the window's digests are only in the log itself. */
  get unsavedOffset(): number {
    return Math.max(this.#stored.savedOffset, this.first?.offset ?? Infinity);
  }

  get savedEntries(): number | null {
    return this.#stored.savedEntries;
  }

  /** How many digests were saved in this step and the one before. */
  get recentEntries(): number {
    const { marks, savedEntries } = this.#stored;
    return (savedEntries ?? 0) - ((marks.at(-2) ?? marks[0])?.entry ?? 0);
  }

  /** Begins a new step at this offset. */
  mark(offset: number): void {
    const { clock, processId } = this.#context;
    const { marks, savedEntries, savedOffset } = this.#stored;
    const markedAtMs = clock.uptimeMs();
    const untilMs = markedAtMs + this.#windowMs * (1 + 1 / STEPS);
    this.#isLastMarkWritten = false;
    this.#change({
      boot: processId,
      markedAtMs,
      markedAtWallMs: clock.wallMs(),
      marks: [...marks, { offset, entry: savedEntries ?? 0, untilMs }],
      savedOffset: marks.length > 0 ? savedOffset : offset,
    });
  }

  dropExpired(): void {
    const uptimeMs = this.#context.clock.uptimeMs();
    this.#change({ marks: this.#stored.marks.filter(({ untilMs }) => untilMs >= uptimeMs) });
  }

  /** The digest log may be shorter than was stored, if a crash followed on its removal. */
  noteSaved(savedEntries: number | null, savedOffset = this.#stored.savedOffset): void {
    const old = this.#stored;
    if (savedEntries === old.savedEntries && savedOffset === old.savedOffset) return;
    const marks = old.marks.map((mark) => ({
      ...mark,
      entry: Math.min(mark.entry, savedEntries ?? 0),
    }));
    this.#change({ savedEntries, savedOffset, marks });
  }

  async writeAhead(): Promise<void> {
    await this.#context.writeAhead([[WINDOW_KEY, windowFormat.encode(this.#stored)]]);
    this.#isLastMarkWritten = true;
  }

  #change(change: Partial<StoredMarks>): void {
    this.#stored = { ...this.#stored, ...change };
    this.#context.state.set(WINDOW_KEY, windowFormat, this.#stored);
  }
}
