import { setImmediate as nextPass } from 'node:timers/promises';
import type { ActorKind } from '../actors/runtime/actor.js';
import type { Ask, Send } from '../actors/runtime/address.js';
import { WorkerHost, type WorkerHostOptions } from '../actors/threads/worker-host.js';
import type { Pull } from '../actors/topics/protocol.js';
import { PARK_MS } from '../delivery/puller.js';
import { Condition, settlesWithin } from '../lib/async.js';
import { systemClock } from '../lib/clock.js';
import { CountingLink, CountingLoop } from './counting.js';
import { OpenLeases } from './open-leases.js';
import type { TestService, WorkerStatus } from './protocol.js';
import type { TestTime, Timers } from './time.js';

const CENTURY_MS = 100 * 365 * 24 * 3_600_000;
/** Not every end of an actor's work is announced, so `status` looks again after this long. */
const LOOK_AGAIN_MS = 1;

/** Whether the actor holds the message back only to be asked the same again. */
function isRenewedWait(name: string, message: unknown): boolean {
  if (name !== 'pull') return name === 'tail' && (message as Pick<Pull, 'waitMs'>).waitMs > 0;
  const { waitMs, max, holder } = message as Pull;
  return waitMs === PARK_MS && (max === 0 || holder.isConnection);
}

/**
 * The actor runtime of a test mesh. It is the real one, with its messages watched.
 *
 * A move of the time stops at each timer of an actor, so that each thing happens when it is due.
 * What merely repeats while nothing happens would make a year take hours, and is left out: scans of
 * the wake index, the renewal of parked reads, and the idle timer of a subscription that is in use.
 */
export class TestHost extends WorkerHost {
  declare readonly ask: Ask;
  readonly #eventLoop: CountingLoop;
  readonly #link: CountingLink;
  readonly #time: TestTime;
  readonly #timers: Timers;
  readonly #leases: OpenLeases;
  readonly #answered = new Condition(systemClock);
  /** The subscriptions whose consumers have been heard from since the last move. */
  readonly #inUse = new Set<string>();
  /** Those heard from since a consumer left. That one's last heartbeat comes after it, and proves nothing. */
  readonly #heardOnce = new Set<string>();
  #messages = 0;

  constructor(options: WorkerHostOptions, time: TestTime, timers: Timers) {
    const eventLoop = new CountingLoop();
    const link = new CountingLink(options.link);
    super({ ...options, eventLoop, link, clock: timers.clock({}), scanIntervalMs: Infinity });
    const { ask } = this as WorkerHost;
    this.#eventLoop = eventLoop;
    this.#link = link;
    this.#time = time;
    this.#timers = timers;
    this.#leases = new OpenLeases(ask);
    this.ask = this.#watched(ask as Send) as Ask;
  }

  override run(kinds: readonly ActorKind[]): void {
    super.run(
      kinds.map((kind) => ({
        ...kind,
        start: (context) => {
          const clock = this.#timers.clock({ actor: context.fence.actor });
          return kind.start({ ...context, clock });
        },
      })),
    );
  }

  readonly service: TestService = {
    status: (waitMs, withExcused) => this.#status(waitMs, withExcused),
    excuseDeliveries: () => this.#leases.excuseAll(),
    step: (untilMs, activity) => this.#step(untilMs, activity),
  };

  #watched(send: Send): Send {
    return async (address, name, message, waitMs) => {
      this.#messages += 1;
      this.#noteUse(address, name);
      try {
        const answer = await (isRenewedWait(name, message)
          ? send(address, name, { ...(message as object), waitMs: CENTURY_MS }, CENTURY_MS)
          : send(address, name, message, waitMs));
        this.#leases.note(address, name, message, answer);
        return answer;
      } finally {
        this.#messages += 1;
        this.#answered.notify();
      }
    };
  }

  #noteUse(address: string, name: string): void {
    if (name === 'touch')
      (this.#heardOnce.has(address) ? this.#inUse : this.#heardOnce).add(address);
    if (name !== 'disconnect') return;
    this.#heardOnce.clear();
    this.#inUse.clear();
  }

  get #activity(): number {
    return this.#messages + this.#timers.fired + this.#eventLoop.steps + this.#link.received;
  }

  get #work(): string[] {
    const work = this.working.map((address) => `the actor ${address} is at work`);
    for (const method of this.#link.unanswered.values()) work.push(`a call of ${method} is open`);
    if (this.#timers.isDue) work.push('a timer is due');
    return work;
  }

  async #status(waitMs: number, withExcused: boolean): Promise<WorkerStatus> {
    const deadlineMs = systemClock.now() + waitMs;
    const look = () => ({
      activity: this.#activity,
      work: this.#work,
      deliveries: this.#leases.describe(withExcused),
      deliveryChanges: this.#leases.changes,
    });
    do {
      await nextPass();
      const status = look();
      if (status.work.length + status.deliveries.length === 0) return status;
      await this.#answered.wait(systemClock.now() + LOOK_AGAIN_MS);
    } while (systemClock.now() < deadlineMs);
    await settlesWithin(systemClock, waitMs, this.#leases.review());
    return look();
  }

  async #step(untilMs: number, activity: number): Promise<void> {
    if (activity !== this.#activity) return;
    const messages = this.#messages;
    const heldUntilMs = await this.#leases.renew(this.#time.now(), untilMs);
    while (this.working.length > 0) await nextPass();
    // A delivery that began meanwhile has not been renewed.
    if (messages !== this.#messages) return;
    const stopMs = Math.min(heldUntilMs, this.#timers.nextStopMs(this.#inUse));
    this.#inUse.clear();
    this.#timers.moveTo(stopMs);
  }
}
