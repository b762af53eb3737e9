import { Alarm } from '../../lib/clock.js';
import { entryOf, sum } from '../../lib/collections.js';
import type { DeliveriesHead } from '../connection.js';
import { type BatchFailure, type BatchHandler, nackFor } from './handler.js';
import { deliveryAt, firstHeldUntil, type DeliveryLease, Leases } from './leases.js';
import type { DeliveryRunner, RunnerDependencies } from './runner.js';

/** Counted in characters. One batch runs while the next gathers. */
const BATCH_BYTES_MAX = 8 * 1024 * 1024;
const BATCHES_HELD = 2;

interface QueuedLease extends DeliveryLease {
  readonly arrivedAtMs: number;
}

export interface Batching {
  readonly handler: BatchHandler;
  readonly batchSize: number;
  readonly lingerMs: number;
}

const bytesOf = ({ delivery }: QueuedLease) => delivery.raw.length;

/** Runs the handler on one batch after another, in the order of arrival, which is each key's order. */
export class BatchRunner implements DeliveryRunner {
  readonly #deps: RunnerDependencies;
  readonly #batching: Batching;
  readonly #leases: Leases<QueuedLease>;
  readonly #linger: Alarm;
  readonly #queue = new Set<QueuedLease>();
  readonly #lastOffsets = new Map<string, number>();
  #queuedBytes = 0;
  #window: number;
  #running: Promise<void> | undefined;
  /** The server may have taken events back. It is asked which before another batch runs. */
  #isInDoubt = false;
  #isAsking = false;
  #isStopped = false;

  constructor(deps: RunnerDependencies, batching: Batching) {
    this.#deps = deps;
    this.#batching = batching;
    this.#window = BATCHES_HELD * batching.batchSize;
    this.#linger = new Alarm(deps.clock, () => this.#dispatch());
    this.#leases = new Leases<QueuedLease>(deps.clock, deps.settlements, (lost) =>
      this.#dequeue(lost),
    );
  }

  get window(): number {
    return this.#isStopped ? 0 : this.#window;
  }

  accept(head: DeliveriesHead, texts: readonly string[]): void {
    if (this.#isStopped) return this.#deps.settlements.release(head.deliveryIds);
    const arrivedAtMs = this.#deps.clock.now();
    const heldUntilMs = firstHeldUntil(arrivedAtMs, head);
    const partition = `${head.topic}\n${head.partition}`;
    let lastOffset = this.#lastOffsets.get(partition) ?? -1;
    const jobs = texts.map((raw, place) => {
      const job = { delivery: deliveryAt(head, place, raw), arrivedAtMs, heldUntilMs };
      // An event comes again only after it was taken back.
      if (job.delivery.offset <= lastOffset) this.#isInDoubt = true;
      lastOffset = job.delivery.offset;
      this.#queue.add(job);
      return job;
    });
    this.#lastOffsets.set(partition, lastOffset);
    this.#queuedBytes += sum(jobs, bytesOf);
    this.#leases.hold(jobs, head.ackTimeoutMs);
    this.#dispatch();
  }

  disconnected(): void {
    this.#releaseQueued();
    this.#isInDoubt = true;
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#linger.clear();
    this.#releaseQueued();
    this.#deps.onWindow();
    await this.#running;
    this.#leases.close();
  }

  #dispatch(): void {
    const { batchSize, lingerMs } = this.#batching;
    const [first] = this.#queue;
    if (first && !this.#running && !this.#isAsking && !this.#isStopped) {
      const nowMs = this.#deps.clock.now();
      const isFull = this.#queue.size >= batchSize || this.#queuedBytes >= BATCH_BYTES_MAX;
      const dueMs = first.arrivedAtMs + lingerMs;
      if (!isFull && nowMs < dueMs) this.#linger.ringBy(dueMs);
      else if (this.#isInDoubt || first.heldUntilMs <= nowMs) void this.#askWhatIsHeld();
      else this.#running = this.#run(this.#takeBatch());
    }
    const window = this.#queuedBytes < BATCH_BYTES_MAX ? BATCHES_HELD * batchSize : 0;
    if (window === this.#window) return;
    this.#window = window;
    this.#deps.onWindow();
  }

  async #askWhatIsHeld(): Promise<void> {
    this.#isAsking = true;
    await this.#deps.settlements.idle();
    this.#isInDoubt = false;
    const goOn = () => {
      this.#isAsking = false;
      this.#dispatch();
    };
    if (this.#queue.size > 0) this.#leases.renew([...this.#queue], goOn);
    else goOn();
  }

  #takeBatch(): QueuedLease[] {
    const batch: QueuedLease[] = [];
    const restBytes = this.#queuedBytes - BATCH_BYTES_MAX;
    for (const job of this.#queue) {
      batch.push(job);
      this.#dequeue(job);
      if (batch.length === this.#batching.batchSize || this.#queuedBytes <= restBytes) break;
    }
    return batch;
  }

  async #run(batch: readonly QueuedLease[]): Promise<void> {
    const { clock, settlements } = this.#deps;
    const errors = new Map((await this.#handle(batch)).map(({ index, error }) => [index, error]));
    const failed = new Map<unknown, string[]>();
    for (const [index, job] of batch.entries()) {
      const { deliveryId } = job.delivery;
      this.#leases.forget(job);
      if (!errors.has(index)) settlements.ack(deliveryId);
      else entryOf(failed, errors.get(index), () => []).push(deliveryId);
    }
    for (const [error, deliveryIds] of failed)
      settlements.send({ type: 'nack', deliveryIds, ...nackFor(error) });
    // A lease that has run out takes the later events of its key with it, however young theirs.
    const nowMs = clock.now();
    if (failed.size > 0 || batch.some(({ heldUntilMs }) => heldUntilMs <= nowMs))
      this.#isInDoubt = true;
    this.#running = undefined;
    this.#dispatch();
  }

  async #handle(batch: readonly QueuedLease[]): Promise<readonly BatchFailure[]> {
    // The handler may call `stop`, which must find this batch running.
    await Promise.resolve();
    try {
      const outcome = await this.#batching.handler(batch.map(({ delivery }) => delivery));
      return Array.isArray(outcome) ? (outcome as BatchFailure[]) : [];
    } catch (error) {
      return batch.map((_, index) => ({ index, error }));
    }
  }

  #dequeue(job: QueuedLease): void {
    if (this.#queue.delete(job)) this.#queuedBytes -= bytesOf(job);
  }

  #releaseQueued(): void {
    const queued = [...this.#queue];
    for (const job of queued) {
      this.#leases.forget(job);
      this.#dequeue(job);
    }
    this.#deps.settlements.release(queued.map(({ delivery }) => delivery.deliveryId));
    this.#window = BATCHES_HELD * this.#batching.batchSize;
  }
}
