import { Alarm } from '../../lib/clock.js';
import { entryOf, groupBy, sum } from '../../lib/collections.js';
import type { Ordering } from '../../model/subscription.js';
import type { DeliveriesHead } from '../connection.js';
import type { FollowUps } from './delivery.js';
import { type BatchFailure, type BatchHandler, DeadLetter, GiveBack, nackFor } from './handler.js';
import { type DeliveryLease, Leases } from './leases.js';
import type { Flow } from './read-ahead.js';
import type { DeliveryRunner, RunnerDependencies } from './runner.js';

/** Counted in characters. One batch runs while the next fills. */
const BATCH_BYTES_MAX = 8 * 1024 * 1024;
const BATCHES_HELD = 2;

interface BatchJob extends DeliveryLease {
  readonly arrivedAtMs: number;
}

/** A job whose handler has emitted events. */
interface Emitter {
  readonly job: BatchJob;
  readonly followUps: FollowUps;
}

/** What was thrown for each job that failed. */
type Failures = Map<BatchJob, unknown>;

export interface Batching {
  readonly handler: BatchHandler;
  readonly batchSize: number;
  readonly lingerMs: number;
}

const bytesOf = ({ delivery }: BatchJob) => delivery.raw.length;

/** Runs the handler on one batch after another, in the order of arrival, which is each key's order. */
export class BatchRunner implements DeliveryRunner {
  readonly #deps: RunnerDependencies;
  readonly #batching: Batching;
  readonly #leases: Leases<BatchJob>;
  readonly #linger: Alarm;
  readonly #lastOffsets = new Map<string, number>();
  #queue: BatchJob[] = [];
  #queuedBytes = 0;
  #window: number;
  #flow: Flow;
  #ordering: Ordering = 'key';
  /** Resolves when the handler has ended. */
  #handling: Promise<void> | undefined;
  /** The batch that has begun, until its follow-ups are answered. */
  #batch: readonly BatchJob[] | undefined;
  /** The server may have taken events back. Their leases are checked before the next batch runs. */
  #isInDoubt = false;
  #isChecking = false;

  constructor(deps: RunnerDependencies, batching: Batching) {
    this.#deps = deps;
    this.#batching = batching;
    this.#flow = deps.flow;
    this.#window = this.#wantedWindow;
    this.#linger = new Alarm(deps.settings.clock, () => this.#dispatch());
    this.#leases = new Leases<BatchJob>(deps.settings, deps.settlements, () => {
      this.#queue = this.#queue.filter((job) => this.#leases.holds(job));
      this.#queuedBytes = sum(this.#queue, bytesOf);
    });
  }

  get window(): number {
    return this.#window;
  }

  get held(): number {
    return this.#leases.held.length;
  }

  accept(head: DeliveriesHead, texts: readonly string[]): void {
    const arrivedAtMs = this.#deps.settings.clock.now();
    this.#flow = { limited: head.limited, fair: head.fair };
    this.#ordering = head.ordering;
    const partition = `${head.topic}\n${head.partition}`;
    let lastOffset = this.#lastOffsets.get(partition) ?? -1;
    this.#leases.hold(head, texts, (delivery, heldUntilMs, index) => {
      const job = { delivery, arrivedAtMs, heldUntilMs, index };
      // An event is redelivered only after the server took it back.
      if (delivery.offset <= lastOffset) this.#isInDoubt = true;
      lastOffset = delivery.offset;
      this.#queue.push(job);
      this.#queuedBytes += bytesOf(job);
      return job;
    });
    this.#lastOffsets.set(partition, lastOffset);
    this.#dispatch();
  }

  disconnected(): void {
    this.#releaseQueued();
    this.#isInDoubt = true;
  }

  async stop(): Promise<void> {
    this.#linger.clear();
    this.#releaseQueued();
    await this.#handling;
    this.#leases.close();
  }

  /** A limit counts an event from when it is sent, so under one, none may pile up behind a batch. */
  get #wantedWindow(): number {
    const { limited, fair } = this.#flow;
    if (this.#queuedBytes >= BATCH_BYTES_MAX || (limited && this.#batch)) return 0;
    return this.#batching.batchSize * (limited || fair ? 1 : BATCHES_HELD);
  }

  #dispatch(): void {
    const { batchSize, lingerMs } = this.#batching;
    const [first] = this.#queue;
    if (first && !this.#batch && !this.#isChecking) {
      const nowMs = this.#deps.settings.clock.now();
      const isFull = this.#queue.length >= batchSize || this.#queuedBytes >= BATCH_BYTES_MAX;
      const dueMs = first.arrivedAtMs + lingerMs;
      if (!isFull && nowMs < dueMs) this.#linger.ringBy(dueMs);
      else if (this.#isInDoubt || first.heldUntilMs <= nowMs) void this.#checkLeases();
      else this.#handling = this.#run((this.#batch = this.#takeBatch()));
    }
    const window = this.#wantedWindow;
    if (window === this.#window) return;
    this.#window = window;
    this.#deps.onWindow();
  }

  async #checkLeases(): Promise<void> {
    this.#isChecking = true;
    await this.#deps.settlements.idle();
    this.#isInDoubt = false;
    const goOn = () => {
      this.#isChecking = false;
      this.#dispatch();
    };
    if (this.#queue.length > 0) this.#leases.renew([...this.#queue], goOn);
    else goOn();
  }

  #takeBatch(): BatchJob[] {
    const restBytes = this.#queuedBytes - BATCH_BYTES_MAX;
    let count = 0;
    for (const job of this.#queue) {
      this.#queuedBytes -= bytesOf(job);
      if (++count === this.#batching.batchSize || this.#queuedBytes <= restBytes) break;
    }
    return this.#queue.splice(0, count);
  }

  async #run(batch: readonly BatchJob[]): Promise<void> {
    const failures = await this.#handle(batch);
    const emitters: Emitter[] = [];
    for (const job of batch) {
      const followUps = job.delivery.finish();
      if (failures.has(job)) continue;
      if (followUps) {
        emitters.push({ job, followUps });
      } else {
        this.#leases.forget(job);
        this.#deps.settlements.ack(job.delivery.deliveryId);
      }
    }
    if (emitters.length > 0)
      this.#ackInKeyOrder(emitters, failures, () => this.#end(batch, failures));
    else this.#end(batch, failures);
  }

  /** Events that do not fit their schema are left out of the handler's batch. */
  async #handle(batch: readonly BatchJob[]): Promise<Failures> {
    const failures: Failures = new Map();
    const unchecked = batch.filter(({ delivery }) => delivery.hasSchema);
    const validate = async ({ delivery }: BatchJob) => delivery.validate();
    // This always yields: the handler may call `stop`, which must find this batch running.
    const verdicts = await Promise.allSettled(unchecked.map(validate));
    verdicts.forEach((verdict, index) => {
      if (verdict.status === 'rejected') failures.set(unchecked[index] as BatchJob, verdict.reason);
    });
    const valid = failures.size > 0 ? this.#withoutFailed(batch, failures) : batch;
    if (valid.length === 0) return failures;
    try {
      const outcome = await this.#batching.handler(valid.map(({ delivery }) => delivery));
      for (const failure of Array.isArray(outcome)
        ? (outcome as (BatchFailure | undefined)[])
        : []) {
        const job = valid[failure?.index ?? -1];
        if (job) failures.set(job, failure?.error);
      }
    } catch (error) {
      for (const job of valid) failures.set(job, error);
    }
    return failures;
  }

  /** An event whose validator threw will come again, so the later ones of its key must not run first. */
  #withoutFailed(batch: readonly BatchJob[], failures: Failures): BatchJob[] {
    const stopped = new Set<unknown>();
    const later = new GiveBack();
    return batch.filter((job) => {
      const key = this.#keyOf(job);
      if (stopped.has(key)) failures.set(job, later);
      else if (failures.has(job) && !(failures.get(job) instanceof DeadLetter)) stopped.add(key);
      return !failures.has(job);
    });
  }

  /** An ack goes only when its key's last is answered. If that is refused, the key's rest come again. */
  #ackInKeyOrder(emitters: readonly Emitter[], failures: Failures, then: () => void): void {
    const byKey = groupBy(emitters, ({ job }) => this.#keyOf(job));
    const later = new GiveBack();
    let open = byKey.size;
    const ackNext = (rest: Emitter[]): void => {
      const next = rest.shift();
      if (!next) return --open === 0 ? then() : undefined;
      const { job, followUps } = next;
      this.#deps.followUpAcks.send(job.delivery.deliveryId, followUps, (refusal) => {
        if (refusal) {
          failures.set(job, refusal);
          for (const other of rest.splice(0)) failures.set(other.job, later);
        } else {
          this.#leases.forget(job);
        }
        ackNext(rest);
      });
    };
    for (const own of byKey.values()) ackNext(own);
  }

  /** The same for events whose order is kept. */
  #keyOf(job: BatchJob): unknown {
    const { topic, key } = job.delivery;
    return this.#ordering === 'none' || key === '' ? job : `${topic}\n${key}`;
  }

  #end(batch: readonly BatchJob[], failures: Failures): void {
    const { settings, settlements } = this.#deps;
    const failed = new Map<unknown, string[]>();
    for (const job of failures.size > 0 ? batch.filter((each) => failures.has(each)) : []) {
      this.#leases.forget(job);
      entryOf(failed, failures.get(job), () => []).push(job.delivery.deliveryId);
    }
    for (const [error, deliveryIds] of failed)
      settlements.send({ type: 'nack', deliveryIds, ...nackFor(error) });
    // When a lease expires, the server also takes back the later events of its key.
    const nowMs = settings.clock.now();
    if (failed.size > 0 || batch.some(({ heldUntilMs }) => heldUntilMs <= nowMs))
      this.#isInDoubt = true;
    this.#batch = undefined;
    this.#dispatch();
  }

  #releaseQueued(): void {
    this.#leases.release(this.#queue.splice(0));
    this.#queuedBytes = 0;
    this.#window = this.#wantedWindow;
  }
}
