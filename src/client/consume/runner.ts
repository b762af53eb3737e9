import { deferred, type Deferred } from '../../lib/async.js';
import type { Clock } from '../../lib/clock.js';
import type { DeliveriesHead } from '../connection.js';
import { type CloudEvent, decodeEvent } from '../events.js';
import { type Handler, type Nack, nackFor } from './handler.js';
import { deliveryAt, firstHeldUntil, type DeliveryLease, Leases } from './leases.js';
import { ReadAheadWindow } from './read-ahead.js';
import type { Settlements } from './settlements.js';

interface KeyedLease extends DeliveryLease {
  readonly event: CloudEvent;
  readonly lane: KeyQueue;
}

/**
 * The events of one key, or one event without a key. A lane is always in one place: waiting for
 * its turn, running an event, or waiting for an answer from the server.
 */
interface KeyQueue {
  readonly name: string | undefined;
  queue: KeyedLease[];
  running: KeyedLease | undefined;
  lastOffset: number;
  /** The server may have taken events back. It is asked which before another one runs. */
  isInDoubt: boolean;
}

export interface RunnerDependencies {
  readonly clock: Clock;
  readonly settlements: Settlements;
  readonly onWindow: () => void;
}

/** What takes a connection's deliveries to a handler. */
export interface DeliveryRunner {
  /** How many deliveries it wants to have open. */
  readonly window: number;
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
  readonly exactNumbers?: boolean;
}

/** Runs the handler on deliveries: so many at once, and those of one key one after another. */
export class Runner implements DeliveryRunner {
  readonly #deps: RunnerOptions;
  readonly #leases: Leases<KeyedLease>;
  readonly #readAhead: ReadAheadWindow;
  readonly #lanes = new Map<string, KeyQueue>();
  readonly #turns: KeyQueue[] = [];
  #running = 0;
  #isDispatching = false;
  #isStopped: Deferred<void> | undefined;

  constructor(deps: RunnerOptions) {
    this.#deps = deps;
    this.#readAhead = new ReadAheadWindow(deps.concurrency, deps.readAhead);
    this.#leases = new Leases<KeyedLease>(deps.clock, deps.settlements, (lost) => {
      lost.lane.queue = lost.lane.queue.filter((job) => job !== lost);
      lost.lane.isInDoubt = true;
    });
  }

  get window(): number {
    return this.#isStopped ? 0 : this.#readAhead.window;
  }

  accept(head: DeliveriesHead, texts: readonly string[]): void {
    if (this.#isStopped) return this.#deps.settlements.release(head.deliveryIds);
    const { topic, ordering, ackTimeoutMs } = head;
    const heldUntilMs = firstHeldUntil(this.#deps.clock.now(), head);
    const jobs = texts.map((raw, place) => {
      const event = decodeEvent(raw, this.#deps.exactNumbers);
      const delivery = deliveryAt(head, place, raw);
      const key = ordering === 'none' ? '' : (event.partitionkey ?? '');
      const lane = this.#laneOf(key === '' ? undefined : `${topic}\n${key}`);
      // An event comes again only after it, and all behind it, were taken back.
      if (delivery.offset <= lane.lastOffset) lane.isInDoubt = true;
      lane.lastOffset = delivery.offset;
      const job = { event, delivery, lane, heldUntilMs };
      lane.queue.push(job);
      return job;
    });
    this.#leases.hold(jobs, ackTimeoutMs);
    this.#dispatch();
  }

  disconnected(): void {
    this.#releaseQueued();
    for (const job of this.#leases.held) job.heldUntilMs = 0;
  }

  async stop(): Promise<void> {
    this.#isStopped = deferred();
    this.#releaseQueued();
    this.#deps.onWindow();
    if (this.#running > 0) await this.#isStopped.promise;
    this.#leases.close();
  }

  #laneOf(name: string | undefined): KeyQueue {
    let lane = name === undefined ? undefined : this.#lanes.get(name);
    if (lane) return lane;
    lane = { name, queue: [], running: undefined, lastOffset: -1, isInDoubt: false };
    if (name !== undefined) this.#lanes.set(name, lane);
    this.#turns.push(lane);
    return lane;
  }

  #dispatch(): void {
    // A handler that returns no promise finishes inside this loop.
    if (this.#isDispatching) return;
    this.#isDispatching = true;
    while (this.#running < this.#deps.concurrency) {
      const lane = this.#turns.shift();
      if (!lane) break;
      this.#takeTurn(lane);
    }
    this.#isDispatching = false;
  }

  #takeTurn(lane: KeyQueue): void {
    const job = lane.queue[0];
    if (!job) return this.#endTurn(lane);
    const nowMs = this.#deps.clock.now();
    if (lane.isInDoubt || job.heldUntilMs <= nowMs) {
      lane.isInDoubt = false;
      return this.#leases.renew([...lane.queue], () => this.#endTurn(lane));
    }
    lane.running = lane.queue.shift();
    this.#running += 1;
    this.#readAhead.started(nowMs);
    this.#run(job);
  }

  #endTurn(lane: KeyQueue): void {
    if (lane.queue.length > 0) this.#turns.push(lane);
    else if (lane.name !== undefined) this.#lanes.delete(lane.name);
    this.#dispatch();
  }

  #run(job: KeyedLease): void {
    const { handler } = this.#deps;
    let result: unknown;
    try {
      result = handler(job.event, job.delivery);
    } catch (thrown) {
      return this.#finish(job, nackFor(thrown));
    }
    if (result === undefined) return this.#finish(job);
    Promise.resolve(result).then(
      () => this.#finish(job),
      (thrown: unknown) => this.#finish(job, nackFor(thrown)),
    );
  }

  #finish(job: KeyedLease, nack?: Nack): void {
    const { clock, settlements, onWindow } = this.#deps;
    const { lane } = job;
    const { deliveryId } = job.delivery;
    const nowMs = clock.now();
    lane.running = undefined;
    this.#running -= 1;
    this.#leases.forget(job);
    if (this.#readAhead.finished(nowMs)) onWindow();
    if (this.#running === 0) this.#isStopped?.resolve();

    if (!nack && !lane.isInDoubt && job.heldUntilMs > nowMs) {
      settlements.ack(deliveryId);
      return this.#endTurn(lane);
    }
    // The lane waits for the answer, by when all that was taken back has arrived.
    settlements.send({ type: nack ? 'nack' : 'ack', deliveryIds: [deliveryId], ...nack }, () => {
      lane.isInDoubt = true;
      this.#endTurn(lane);
    });
    this.#dispatch();
  }

  #releaseQueued(): void {
    const queued = [...this.#leases.held].filter((job) => job.lane.running !== job);
    for (const job of queued) {
      this.#leases.forget(job);
      job.lane.queue = [];
    }
    this.#deps.settlements.release(queued.map(({ delivery }) => delivery.deliveryId));
  }
}
