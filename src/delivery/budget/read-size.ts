import { type Reservation, UNRESERVED_BYTES } from './send-budget.js';

/** A partition puts little more than this in one answer. */
export const ANSWER_BYTES = 1024 * 1024;
/** For events of which nothing is known but that they are there. */
const FIRST_READ_BYTES = 256 * 1024;
/** The next events may be a little larger than the last. */
const HEADROOM = 1.125;
/** A read that may be parked expects up to this many times the recent answers. */
const BURST = 4;
/** How long an answer counts as recent, and so how long a read with a reservation is parked. */
const RECENT_MS = 1000;

export interface ReadPlan {
  /** Without this much, it would bring nothing. */
  readonly needed: number;
  readonly wanted: number;
}

/** Judges, from the last answers of one partition, how much to reserve for the next read. */
export class ReadSize {
  #eventBytes = 0;
  #answerBytes = 0;
  #answeredAtMs = -Infinity;
  /** How many times larger the events are once they are decoded. */
  #growth = 1;

  /** A read that is not `isReady` may be parked, and reserves nothing if the partition is quiet. */
  plan(maxEvents: number, isReady: boolean, nowMs: number): ReadPlan {
    const eventBytes = Math.ceil(this.#eventBytes * this.#growth * HEADROOM);
    const full =
      eventBytes && Math.max(eventBytes, Math.min(ANSWER_BYTES, 2 * maxEvents * eventBytes));
    if (isReady) return { needed: eventBytes, wanted: full || FIRST_READ_BYTES };
    const isRecent = nowMs - this.#answeredAtMs < RECENT_MS;
    const expected = isRecent ? BURST * this.#answerBytes * this.#growth : 0;
    return { needed: 0, wanted: Math.min(full, expected) };
  }

  /** The limits of a read under this reservation. */
  limits({ bytes }: Reservation, waitMs: number): { maxBytes: number; waitMs: number } {
    return {
      maxBytes: Math.floor(Math.max(bytes, UNRESERVED_BYTES) / this.#growth),
      waitMs: bytes > 0 ? Math.min(waitMs, RECENT_MS) : waitMs,
    };
  }

  noteAnswer(events: number, bytes: number, nowMs: number): void {
    this.#eventBytes = bytes / events;
    this.#answerBytes = Math.max(bytes, this.#answerBytes / 2);
    this.#answeredAtMs = nowMs;
    this.#growth = 1;
  }

  /** The next event has this size, and did not fit. */
  noteNeed(bytes: number): void {
    this.#eventBytes = bytes;
  }

  noteGrowth(growth: number): void {
    this.#growth = growth;
  }
}
