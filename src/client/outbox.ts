import { sum } from '../lib/collections.js';
import type { MeshError } from '../model/errors.js';

/** Where a published event is stored. */
export interface Receipt {
  readonly partition: number;
  readonly offset: number;
  /** It had been stored before, perhaps by one of this client's own retries. */
  readonly duplicate: boolean;
}

/** One call to publish. It hears once of each of its events, by their place in the call. */
export interface PublishListener {
  confirm(index: number, receipt: Receipt): void;
  fail(index: number, error: MeshError): void;
}

export interface QueuedEvent {
  readonly text: string;
  readonly sender: PublishListener;
  readonly index: number;
}

export interface OutboxBatch {
  readonly topic: string;
  readonly startedAtMs: number;
  readonly entries: QueuedEvent[];
  bytes: number;
}

/** Large enough to spread a command's cost, small enough that several overlap on the server. */
const BATCH_BYTES_MAX = 256 * 1024;

/** A character counts as a byte: measuring UTF-8 would cost a pass over each event. */
const bytesOf = ({ text }: QueuedEvent) => text.length;

/** The unconfirmed events, in batches of one topic, in the order in which they must be stored. */
export class Outbox {
  /** Batches that have been sent. They all come before those that wait. */
  readonly sent = new Set<OutboxBatch>();
  #waiting = new Set<OutboxBatch>();
  /** For each topic, the last waiting batch, if it has never been sent. */
  readonly #filling = new Map<string, OutboxBatch>();
  #batchBytesMax = BATCH_BYTES_MAX;
  #bytes = 0;

  get bytes(): number {
    return this.#bytes;
  }

  get oldest(): OutboxBatch | undefined {
    return first(this.sent) ?? first(this.#waiting);
  }

  get hasWaiting(): boolean {
    return this.#waiting.size > 0;
  }

  add(topic: string, entry: QueuedEvent, nowMs: number): void {
    const bytes = bytesOf(entry);
    let batch = this.#filling.get(topic);
    if (!batch || batch.bytes + bytes > this.#batchBytesMax) {
      batch = { topic, startedAtMs: nowMs, entries: [], bytes: 0 };
      this.#filling.set(topic, batch);
      this.#waiting.add(batch);
    }
    batch.entries.push(entry);
    batch.bytes += bytes;
    this.#bytes += bytes;
  }

  /** Counts the first waiting batch as sent. */
  next(): OutboxBatch | undefined {
    const batch = first(this.#waiting);
    if (!batch) return undefined;
    this.#waiting.delete(batch);
    if (this.#filling.get(batch.topic) === batch) this.#filling.delete(batch.topic);
    this.sent.add(batch);
    return batch;
  }

  /** Removes events of a sent batch: the one at `index`, or else all. */
  remove(batch: OutboxBatch, index?: number): QueuedEvent[] {
    const entries = index === undefined ? batch.entries.splice(0) : batch.entries.splice(index, 1);
    const bytes = sum(entries, bytesOf);
    batch.bytes -= bytes;
    this.#bytes -= bytes;
    if (batch.entries.length === 0) this.sent.delete(batch);
    return entries;
  }

  /** Lets the sent batches wait again, ahead of the others. */
  rewind(): void {
    this.#waiting = new Set([...this.sent, ...this.#waiting]);
    this.sent.clear();
  }

  /** Forms all batches anew, for a server that takes less in one message. */
  repack(batchBytesMax: number): void {
    this.#batchBytesMax = batchBytesMax;
    for (const { topic, entries, startedAtMs } of this.clear())
      for (const entry of entries) this.add(topic, entry, startedAtMs);
  }

  clear(): OutboxBatch[] {
    const batches = [...this.sent, ...this.#waiting];
    this.sent.clear();
    this.#waiting.clear();
    this.#filling.clear();
    this.#bytes = 0;
    return batches;
  }
}

function first<T>(set: ReadonlySet<T>): T | undefined {
  return set.values().next().value;
}
