import { andThen, deferred, type Deferred } from '../../lib/async.js';
import { entryOf } from '../../lib/collections.js';
import type { DeliveriesHead } from '../connection.js';
import type { ClientSettings } from '../settings.js';
import type { FollowUps } from './delivery.js';
import type { FollowUpAcks } from './follow-ups.js';
import { type Handler, type Nack, nackFor } from './handler.js';
import { type DeliveryLease, Leases } from './leases.js';
import { type Flow, ReadAheadWindow } from './read-ahead.js';
import type { Settlements } from './settlements.js';

interface EventJob extends DeliveryLease {
  readonly queue: KeyQueue;
}

/**
 * The events of one key, or one event without a key. It is always in one state: waiting for
 * its turn, running an event, or waiting for an answer from the server.
 */
interface KeyQueue {
  readonly topic: string;
  /** Empty if the event has none, or order is not kept. */
  readonly key: string;
  jobs: EventJob[];
  running: EventJob | undefined;
  lastOffset: number;
  /** The server may have taken events back. Their leases are checked before the next one runs. */
  isInDoubt: boolean;
}

export interface RunnerDependencies {
  readonly settings: ClientSettings;
  readonly settlements: Settlements;
  readonly followUpAcks: FollowUpAcks;
  /** By the consumer's own options. Each delivery says how it is now. */
  readonly flow: Flow;
  readonly onWindow: () => void;
}

/** Passes a connection's deliveries to a handler. It is given none after `stop`. */
export interface DeliveryRunner {
  /** How many deliveries it wants to have open. */
  readonly window: number;
  /** How many deliveries are queued or running. */
  readonly held: number;
  accept(head: DeliveriesHead, texts: readonly string[]): void;
  /** The connection is gone. Its node may not know yet, so the queued events are also given back. */
  disconnected(): void;
  /** Gives back the queued events, and resolves once the running ones have finished. */
  stop(): Promise<void>;
}

interface RunnerOptions extends RunnerDependencies {
  readonly handler: Handler;
  readonly concurrency: number;
  readonly readAhead?: boolean;
}

const noQueues = () => new Map<string, KeyQueue>();

/** Runs the handler on deliveries: `concurrency` at once, and those of one key one after another. */
export class Runner implements DeliveryRunner {
  readonly #deps: RunnerOptions;
  readonly #leases: Leases<EventJob>;
  readonly #readAhead: ReadAheadWindow;
  /** By topic, and then by key. */
  readonly #queues = new Map<string, Map<string, KeyQueue>>();
  readonly #runnable: KeyQueue[] = [];
  #window: number;
  #running = 0;
  #isDispatching = false;
  #handlersDone: Deferred<void> | undefined;

  constructor(deps: RunnerOptions) {
    this.#deps = deps;
    this.#readAhead = new ReadAheadWindow(deps.concurrency, deps.readAhead);
    this.#readAhead.follow(deps.flow);
    this.#window = this.#readAhead.window;
    this.#leases = new Leases<EventJob>(deps.settings, deps.settlements, (lost) => {
      for (const queue of new Set(lost.map((job) => job.queue))) {
        queue.jobs = queue.jobs.filter((job) => this.#leases.holds(job));
        queue.isInDoubt = true;
      }
    });
  }

  get window(): number {
    return this.#window;
  }

  get held(): number {
    return this.#leases.held.length;
  }

  accept(head: DeliveriesHead, texts: readonly string[]): void {
    const { topic, ordering } = head;
    this.#readAhead.follow(head);
    this.#leases.hold(head, texts, (delivery, heldUntilMs, index) => {
      const queue = this.#queueOf(topic, ordering === 'none' ? '' : delivery.key);
      // An event is redelivered only after the server took it back, with its key's later events.
      if (delivery.offset <= queue.lastOffset) queue.isInDoubt = true;
      queue.lastOffset = delivery.offset;
      const job = { delivery, queue, heldUntilMs, index };
      // Most queues never get a second event, and `push` would make room for many.
      if (queue.jobs.length === 0) queue.jobs = [job];
      else queue.jobs.push(job);
      return job;
    });
    this.#dispatch();
  }

  disconnected(): void {
    this.#releaseQueued();
    for (const job of this.#leases.held) job.heldUntilMs = 0;
  }

  async stop(): Promise<void> {
    this.#handlersDone = deferred();
    this.#releaseQueued();
    if (this.#running > 0) await this.#handlersDone.promise;
    this.#leases.close();
  }

  #queueOf(topic: string, key: string): KeyQueue {
    const byKey = key === '' ? undefined : entryOf(this.#queues, topic, noQueues);
    let queue = byKey?.get(key);
    if (queue) return queue;
    queue = { topic, key, jobs: [], running: undefined, lastOffset: -1, isInDoubt: false };
    byKey?.set(key, queue);
    this.#runnable.push(queue);
    return queue;
  }

  #dispatch(): void {
    // A handler that returns no promise finishes inside this loop.
    if (this.#isDispatching) return;
    this.#isDispatching = true;
    while (this.#running < this.#deps.concurrency) {
      const queue = this.#runnable.shift();
      if (!queue) break;
      this.#takeTurn(queue);
    }
    this.#isDispatching = false;
    const before = this.#window;
    this.#window = this.#readAhead.windowWith(this.#leases.held.length);
    if (this.#window !== before) this.#deps.onWindow();
  }

  #takeTurn(queue: KeyQueue): void {
    const job = queue.jobs[0];
    if (!job) return this.#endTurn(queue);
    const nowMs = this.#deps.settings.clock.now();
    if (queue.isInDoubt || job.heldUntilMs <= nowMs) {
      queue.isInDoubt = false;
      return this.#leases.renew([...queue.jobs], () => this.#endTurn(queue));
    }
    queue.running = queue.jobs.shift();
    this.#running += 1;
    this.#readAhead.started(nowMs);
    this.#run(job);
  }

  #endTurn(queue: KeyQueue): void {
    if (queue.jobs.length > 0) this.#runnable.push(queue);
    else this.#remove(queue);
    this.#dispatch();
  }

  #remove({ topic, key }: KeyQueue): void {
    const byKey = this.#queues.get(topic);
    if (byKey?.delete(key) && byKey.size === 0) this.#queues.delete(topic);
  }

  #run(job: EventJob): void {
    const { handler } = this.#deps;
    const { delivery } = job;
    let result: unknown;
    try {
      result = delivery.hasSchema
        ? andThen(delivery.validate(), () => handler(delivery.event, delivery))
        : handler(delivery.event, delivery);
    } catch (thrown) {
      return this.#finish(job, nackFor(thrown));
    }
    if (result === undefined) return this.#finish(job);
    Promise.resolve(result).then(
      () => this.#finish(job),
      (thrown: unknown) => this.#finish(job, nackFor(thrown)),
    );
  }

  #finish(job: EventJob, nack?: Nack): void {
    const nowMs = this.#deps.settings.clock.now();
    const followUps = job.delivery.finish();
    this.#running -= 1;
    this.#readAhead.finished(nowMs);
    if (this.#running === 0) this.#handlersDone?.resolve();
    if (followUps && !nack) this.#ackWith(job, followUps);
    else this.#settle(job, nowMs, nack);
  }

  /**
   * The key waits for the answer, and the event keeps its lease. If the next event ran meanwhile, its
   * follow-ups could be taken while these are refused.
   */
  #ackWith(job: EventJob, followUps: FollowUps): void {
    const { settings, followUpAcks } = this.#deps;
    followUpAcks.send(job.delivery.deliveryId, followUps, (refusal) => {
      const nowMs = settings.clock.now();
      if (refusal) return this.#settle(job, nowMs, nackFor(refusal));
      job.queue.running = undefined;
      job.queue.isInDoubt ||= job.heldUntilMs <= nowMs;
      this.#leases.forget(job);
      this.#endTurn(job.queue);
    });
    this.#dispatch();
  }

  #settle(job: EventJob, nowMs: number, nack: Nack | undefined): void {
    const { settlements } = this.#deps;
    const { queue } = job;
    const { deliveryId } = job.delivery;
    queue.running = undefined;
    this.#leases.forget(job);
    if (!nack && !queue.isInDoubt && job.heldUntilMs > nowMs) {
      settlements.ack(deliveryId);
      return this.#endTurn(queue);
    }
    // The key waits for the answer. By then, every event that the server took back has arrived.
    settlements.send({ type: nack ? 'nack' : 'ack', deliveryIds: [deliveryId], ...nack }, () => {
      queue.isInDoubt = true;
      this.#endTurn(queue);
    });
    this.#dispatch();
  }

  #releaseQueued(): void {
    const queued = this.#leases.held.filter((job) => job.queue.running !== job);
    for (const job of queued) job.queue.jobs = [];
    this.#leases.release(queued);
  }
}
