import { sum } from '../lib/collections.js';

export interface OutboxBatch<Event> {
  readonly topic: string;
  /** Delayed events share no batch with others. */
  readonly isDelayed: boolean;
  readonly startedAtMs: number;
  readonly events: Event[];
  bytes: number;
}

/** The unconfirmed events, in batches of one topic, in the order in which they must be stored. */
export class Outbox<Event> {
  /** Batches that have been sent. They all come before those that wait. */
  readonly sent = new Set<OutboxBatch<Event>>();
  #waiting = new Set<OutboxBatch<Event>>();
  /** For each topic and kind, the last waiting batch, if it has never been sent. */
  readonly #filling = new Map<string, OutboxBatch<Event>>();
  readonly #bytesOf: (event: Event) => number;
  #batchBytesMax: number;
  #bytes = 0;

  constructor(bytesOf: (event: Event) => number, batchBytesMax: number) {
    this.#bytesOf = bytesOf;
    this.#batchBytesMax = batchBytesMax;
  }

  get bytes(): number {
    return this.#bytes;
  }

  get oldest(): OutboxBatch<Event> | undefined {
    return first(this.sent) ?? first(this.#waiting);
  }

  get hasWaiting(): boolean {
    return this.#waiting.size > 0;
  }

  /** Returns the batch that the event has joined. */
  add(topic: string, event: Event, nowMs = 0, isDelayed = false): OutboxBatch<Event> {
    const bytes = this.#bytesOf(event);
    const key = keyOf(topic, isDelayed);
    let batch = this.#filling.get(key);
    if (!batch || batch.bytes + bytes > this.#batchBytesMax) {
      batch = { topic, isDelayed, startedAtMs: nowMs, events: [], bytes: 0 };
      this.#filling.set(key, batch);
      this.#waiting.add(batch);
    }
    batch.events.push(event);
    batch.bytes += bytes;
    this.#bytes += bytes;
    return batch;
  }

  /** Counts the first waiting batch as sent. */
  next(): OutboxBatch<Event> | undefined {
    const batch = first(this.#waiting);
    if (!batch) return undefined;
    this.#waiting.delete(batch);
    const key = keyOf(batch.topic, batch.isDelayed);
    if (this.#filling.get(key) === batch) this.#filling.delete(key);
    this.sent.add(batch);
    return batch;
  }

  /** Removes events of a sent batch: the one at `index`, or else all. */
  remove(batch: OutboxBatch<Event>, index?: number): Event[] {
    const events = index === undefined ? batch.events.splice(0) : batch.events.splice(index, 1);
    const bytes = sum(events, this.#bytesOf);
    batch.bytes -= bytes;
    this.#bytes -= bytes;
    if (batch.events.length === 0) this.sent.delete(batch);
    return events;
  }

  /** Puts the sent batches back in the queue, ahead of the others. */
  rewind(): void {
    this.#waiting = new Set([...this.sent, ...this.#waiting]);
    this.sent.clear();
  }

  /** Forms all batches anew, for a server that takes less in one message. */
  repack(batchBytesMax: number): void {
    this.#batchBytesMax = batchBytesMax;
    for (const { topic, isDelayed, events, startedAtMs } of this.clear())
      for (const event of events) this.add(topic, event, startedAtMs, isDelayed);
  }

  clear(): OutboxBatch<Event>[] {
    const batches = [...this.sent, ...this.#waiting];
    this.sent.clear();
    this.#waiting.clear();
    this.#filling.clear();
    this.#bytes = 0;
    return batches;
  }
}

function keyOf(topic: string, isDelayed: boolean): string {
  return isDelayed ? `${topic}\n` : topic;
}

function first<T>(set: ReadonlySet<T>): T | undefined {
  return set.values().next().value;
}
