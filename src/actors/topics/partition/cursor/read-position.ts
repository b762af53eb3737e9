import type { KeyQueue } from './key-queue.js';
import type {
  CursorCounts,
  CursorSnapshot,
  DroppedRange,
  EventFacts,
  SteppedOver,
} from './types.js';
import type { UnsettledEvents } from './unsettled-events.js';

const NO_COUNTS: CursorCounts = { deadLettered: 0, expired: 0, lostToRetention: 0, unreadable: 0 };
/** One key may have this share of the cursor's free memory. */
const KEY_SHARE = 1 / 8;
/** As a share of the capacity, how many offsets a key's waiting events may span. */
const SPAN_SHARE = 1 / 4;
/** What any key may have waiting in memory, unless the cursor is far past its capacity. */
const KEY_EVENTS_MIN = 16;

/**
 * How far a cursor has read, and which of the events it keeps in memory. Of a key that has enough
 * there, it only remembers where it stopped, and finds the rest in the log again later.
 */
export class ReadPosition {
  /** About how many events may wait in memory behind their keys. */
  capacity = Infinity;
  /** Something has happened that must be stored. What was only read can be read again. */
  isTouched = false;
  readonly #events: UnsettledEvents;
  readonly #counts: Record<keyof CursorCounts, number>;
  #position: number;
  /** The events from here on have only been read. */
  #untouchedFrom: number;
  #dropped: DroppedRange[] = [];

  constructor(
    events: UnsettledEvents,
    { position, untouchedFrom, counts }: Pick<CursorSnapshot, 'position'> & Partial<CursorSnapshot>,
  ) {
    this.#events = events;
    this.#position = position;
    this.#untouchedFrom = untouchedFrom ?? position;
    this.#counts = { ...(counts ?? NO_COUNTS) };
  }

  /** The next offset to read. */
  get position(): number {
    return this.#position;
  }

  get counts(): CursorCounts {
    return this.#counts;
  }

  get head(): Pick<CursorSnapshot, 'position' | 'untouchedFrom' | 'counts'> {
    return { position: this.#position, untouchedFrom: this.#untouchedFrom, counts: this.#counts };
  }

  /** Reads an event that the subscription wants. */
  admit(event: EventFacts): void {
    const { offset, key } = event;
    const queue = this.#events.queueOf(key);
    this.#position = offset + 1;
    if (key === null || !queue || (!queue.steppedOver && this.#hasRoom(queue, event)))
      return void this.#events.add(event);
    const { first = offset, count = 0 } = queue.steppedOver ?? {};
    this.#events.setSteppedOver(key, { first, end: offset + 1, count: count + 1 });
  }

  /** Reads past events that it does not want, or counts them as dropped. */
  skipTo(position: number, cause?: keyof CursorCounts): void {
    if (position <= this.#position) return;
    if (cause) this.noteDropped({ first: this.#position, end: position, cause });
    this.#position = position;
    if (cause) this.touch(position - 1);
  }

  /** Takes the first event of a range into memory. False if its key has no room. */
  readmit(range: SteppedOver, event: EventFacts): boolean {
    const queue = this.#events.queueOf(range.key);
    range.first = event.offset;
    if (!queue || !this.#hasRoom(queue, event)) return false;
    // Retention will go by this event, so storage must not keep the range's earlier start.
    if (!queue.first) this.isTouched = true;
    this.#events.add(event);
    const count = Math.max(0, range.count - 1);
    this.#events.setSteppedOver(range.key, { first: event.offset + 1, count });
    return true;
  }

  /** A range has no events before this offset. */
  passOver(range: SteppedOver, offset: number): void {
    // While the key has earlier events, it does no harm if storage has an earlier start.
    if (offset < range.end && this.#events.queueOf(range.key)?.next) range.first = offset;
    else this.#events.setSteppedOver(range.key, { first: offset });
    if (!this.#events.queueOf(range.key)?.first) this.isTouched = true;
  }

  /** Counts events that were stepped over, and not found again. */
  countMissing(cause: keyof CursorCounts, count: number): void {
    this.#counts[cause] += count;
    this.isTouched = true;
  }

  /** Gives up what lies unread, or stepped over, before an offset. */
  loseBefore(offset: number): void {
    for (const range of this.#events.steppedOver.values()) {
      const { key, first, end, count } = range;
      if (first >= offset) continue;
      const lost = countBefore(range, offset);
      this.#events.setSteppedOver(key, { first: offset, count: count - lost, isCut: true });
      this.countMissing('lostToRetention', lost);
      this.#dropped.push({ first, end: Math.min(offset, end), cause: 'unknown' });
    }
    this.skipTo(offset, 'lostToRetention');
  }

  /** Forgets what it has only read ahead, so that it will be read again. */
  rewind(): void {
    const from = this.#untouchedFrom;
    for (const event of this.#events.values()) {
      if (event.offset < from) continue;
      this.#events.remove(event);
      this.#position = Math.min(this.#position, event.offset);
    }
    for (const range of this.#events.steppedOver.values()) {
      if (range.end <= from) continue;
      this.#position = Math.min(this.#position, Math.max(from, range.first));
      this.#events.setSteppedOver(range.key, { end: from, count: countBefore(range, from) });
    }
    this.isTouched = true;
  }

  touch(offset: number): void {
    this.#untouchedFrom = Math.max(this.#untouchedFrom, offset + 1);
    this.isTouched = true;
  }

  noteDropped(range: DroppedRange & { cause: keyof CursorCounts }): void {
    this.#counts[range.cause] += range.end - range.first;
    this.#dropped.push(range);
  }

  /** What it has dropped since the last call. */
  takeDropped(): DroppedRange[] {
    return this.#dropped.splice(0);
  }

  /**
   * A key's events in memory should be close together in the log. They are then still in the cache
   * when they go out, however long the key's turn takes to come.
   */
  #hasRoom(queue: KeyQueue, { offset }: EventFacts): boolean {
    const { size, leases, schedule } = this.#events;
    if (!queue.next) return true;
    const own = queue.size - queue.leases;
    const least = Math.min(KEY_EVENTS_MIN, this.capacity * KEY_SHARE);
    if (schedule.stalled.has(queue)) return own < least;
    const free = this.capacity - (size - leases.open - schedule.stalledEvents);
    const isNear = offset - queue.next.offset < this.capacity * SPAN_SHARE;
    return isNear && own < (free > -this.capacity ? Math.max(least, free * KEY_SHARE) : 1);
  }
}

/** An estimate, which takes the range's events to be spread evenly. */
function countBefore({ first, end, count }: SteppedOver, offset: number): number {
  return Math.floor((count * Math.max(0, Math.min(offset, end) - first)) / (end - first));
}
