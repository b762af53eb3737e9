import type { Digest } from '../../../model/event/index.js';
import type { Limits } from '../../../model/limits.js';
import type { LoggedEvent, PartitionLog } from './partition-log.js';

/** A slot holds the two halves of a digest, and an offset. */
const SLOT = 3;
const FREE = -1;
const FIRST_SLOTS = 4;

/**
 * Digests and their offsets, as a hash table with linear probing in one array of numbers. A Map
 * would make an object of each key, for the garbage collector to walk again and again.
 */
class Generation {
  readonly startedAtMs: number;
  newestMs: number;
  size = 0;
  #table = emptyTable(FIRST_SLOTS);

  constructor(startedAtMs: number) {
    this.startedAtMs = this.newestMs = startedAtMs;
  }

  find(digest: Digest): number | undefined {
    const at = slotOf(this.#table, digest[0], digest[1]);
    return this.#table[at] === FREE ? undefined : this.#table[at + 2];
  }

  add(digest: Digest, offset: number, nowMs: number): void {
    this.newestMs = Math.max(this.newestMs, nowMs);
    if (2 * SLOT * ++this.size > this.#table.length) this.#grow();
    put(this.#table, digest[0], digest[1], offset);
  }

  #grow(): void {
    const old = this.#table;
    this.#table = emptyTable((2 * old.length) / SLOT);
    for (let at = 0; at < old.length; at += SLOT) {
      if (old[at] !== FREE) put(this.#table, old[at] ?? 0, old[at + 1] ?? 0, old[at + 2] ?? 0);
    }
  }
}

/** `slots` must be a power of two. */
function emptyTable(slots: number): Float64Array {
  return new Float64Array(slots * SLOT).fill(FREE);
}

/** Where the digest is, or else where it belongs. */
function slotOf(table: Float64Array, first: number, second: number): number {
  const mask = table.length / SLOT - 1;
  for (let slot = first & mask; ; slot = (slot + 1) & mask) {
    const at = slot * SLOT;
    if (table[at] === FREE || (table[at] === first && table[at + 1] === second)) return at;
  }
}

function put(table: Float64Array, first: number, second: number, offset: number): void {
  const at = slotOf(table, first, second);
  table[at] = first;
  table[at + 1] = second;
  table[at + 2] = offset;
}

/**
 * Knows the events that a log took in lately, so that a retry is stored only once. It forgets a
 * whole generation at a time, and so remembers between one and two windows' worth.
 */
export class RetryWindow {
  readonly #limits: Pick<Limits, 'retryWindowMs' | 'retryEvents'>;
  #current: Generation | undefined;
  #previous: Generation | undefined;

  constructor(limits: Pick<Limits, 'retryWindowMs' | 'retryEvents'>) {
    this.#limits = limits;
  }

  /** The offset of the event's first copy. */
  find(digest: Digest): number | undefined {
    return this.#current?.find(digest) ?? this.#previous?.find(digest);
  }

  add(digest: Digest, offset: number, nowMs: number): void {
    const { retryEvents, retryWindowMs } = this.#limits;
    const current = this.#current;
    if (!current || current.size >= retryEvents || nowMs - current.startedAtMs > retryWindowMs) {
      this.#previous = current;
      this.#current = new Generation(nowMs);
    }
    this.#current?.add(digest, offset, nowMs);
  }

  /** Without this, a log that has gone quiet would remember its last events for ever. */
  forgetOld(nowMs: number): void {
    const oldestMs = nowMs - this.#limits.retryWindowMs;
    if (this.#previous && this.#previous.newestMs < oldestMs) this.#previous = undefined;
    if (this.#current && this.#current.newestMs < oldestMs) this.#current = undefined;
  }
}

/** The window as the end of a log has it. `counts` says which events can be retried. */
export async function loadRetryWindow(
  log: Pick<PartitionLog, 'isDense' | 'locate' | 'extent' | 'reader'>,
  limits: Limits,
  nowMs: number,
  counts: (event: LoggedEvent) => boolean,
): Promise<RetryWindow> {
  const retries = new RetryWindow(limits);
  const recent = await log.locate(nowMs - limits.retryWindowMs);
  const { endOffset } = log.extent;
  // In a broker, the commit of each write may take an offset too.
  const offsets = limits.retryEvents * (log.isDense ? 1 : 2);
  for (let offset = Math.max(recent, endOffset - offsets); offset < endOffset;) {
    const { events, nextOffset } = await log.reader.scan(offset, Infinity);
    for (const event of events)
      if (counts(event)) retries.add(event.digest, event.offset, event.timeMs);
    offset = Math.max(nextOffset, log.extent.firstOffset);
  }
  return retries;
}
