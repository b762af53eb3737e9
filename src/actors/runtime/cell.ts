import { Alarm, sleep } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { causeOf } from '../../lib/logger.js';
import { Reply } from '../../lib/reply.js';
import { hasCode, isTransient, MeshError } from '../../model/errors.js';
import type { Fence } from '../../storage/ports/index.js';
import { Activation, type ActivationHost, type QueuedMessage } from './activation.js';
import type { ActorKind } from './actor.js';
import type { IdleActors } from './idle-actors.js';
import type { Scheduler } from './scheduler.js';
import { ACTOR_RESTARTS, onCrash, OUTAGE_RESTARTS, type RestartPolicy } from './supervision.js';

/** Messages that wait for one actor's next turn. Past it: 429. */
const QUEUE_MESSAGES_MAX = 10_000;

/** What a shard gives to all its cells. */
export interface CellHost extends ActivationHost {
  /** After this long a sender has given up, so its message need not be kept. */
  readonly askTimeoutMs: number;
  readonly scheduler: Scheduler;
  readonly idleActors: IdleActors;
  /** The actor is not active, and the wake index may hold it from this time on. */
  readonly expectWake: (atMs: number) => void;
  readonly onVacated: (actor: string) => void;
  readonly onFenced: () => void;
  readonly onEscalated: (actor: string) => void;
}

export function moved(): MeshError {
  return new MeshError('MOVED', 'the owner of this data is changing; try again');
}

/**
 * One actor's message queue and supervisor. It starts the actor when there is work, restarts it
 * after a crash and passivates it when it is idle.
 */
export class Cell {
  readonly #kind: ActorKind;
  readonly #fence: Fence;
  readonly #host: CellHost;
  readonly #alarm: Alarm;
  #queue: QueuedMessage[] = [];
  #activation: Activation | undefined;
  #running: Promise<void> | undefined;
  #turnWanted = false;
  #isClosing = false;
  #lastMessageAtMs: number;
  /** Ends the wait before a restart. */
  #backOff: AbortController | undefined;
  /** By policy, so that the crashes of an outage do not make the first bug after it escalate. */
  #crashTimes: Map<RestartPolicy, readonly number[]> | undefined;

  constructor(kind: ActorKind, fence: Fence, host: CellHost) {
    this.#kind = kind;
    this.#fence = fence;
    this.#host = host;
    this.#alarm = new Alarm(host.deps.clock, () => this.#onAlarm());
    this.#lastMessageAtMs = this.#now();
  }

  /** Resolves once the cell has nothing more to do for the moment. */
  get settled(): Promise<void> | undefined {
    return this.#running;
  }

  get isWorking(): boolean {
    return this.#running !== undefined || (this.#activation?.isPosting ?? false);
  }

  get isActive(): boolean {
    return this.#activation !== undefined;
  }

  receive(name: string, body: unknown): Promise<unknown> {
    if (this.#isClosing) return Promise.reject(moved());
    const nowMs = (this.#lastMessageAtMs = this.#now());
    while (this.#queue[0] && nowMs - this.#queue[0].arrivedAtMs > this.#host.askTimeoutMs) {
      this.#queue.shift()?.reply.reject(new MeshError('UNAVAILABLE', 'timed out; try again'));
    }
    if (this.#queue.length >= QUEUE_MESSAGES_MAX) {
      return Promise.reject(
        new MeshError('OVERLOADED', 'too many requests are waiting; slow down'),
      );
    }
    return new Promise((resolve, reject) => {
      this.#queue.push({ name, body, arrivedAtMs: nowMs, reply: new Reply(resolve, reject) });
      this.poke();
    });
  }

  poke(): void {
    if (this.#isClosing) return;
    this.#turnWanted = true;
    this.#run();
  }

  /** Passivates the actor without the usual wait, unless a message comes first. */
  evict(): void {
    this.#lastMessageAtMs = -Infinity;
    this.#run();
  }

  /** Lets the actor finish the messages that it has been given, and then ends it. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.#backOff?.abort();
    this.#host.idleActors.delete(this);
    await this.#running;
    this.#alarm.clear();
    this.#end(moved());
    this.#failQueue(moved());
  }

  /** A turn that the actor asked for begins only here, so even one that is due at once yields first. */
  #onAlarm(): void {
    if (!this.#running && this.#isDue) this.#turnWanted = true;
    this.#run();
  }

  #run(): void {
    this.#running ??= this.#work();
  }

  async #work(): Promise<void> {
    const { scheduler, idleActors, onVacated } = this.#host;
    idleActors.delete(this);
    do {
      // The wait also lets all the messages that arrived together share one turn.
      await scheduler.admit(this.#queue.length > 0);
      try {
        await this.#nextStep()?.();
      } catch (error) {
        await this.#recover(error);
      }
    } while (this.#nextStep());
    this.#running = undefined;
    if (this.#isClosing) return;
    const activation = this.#activation;
    if (!activation && this.#now() >= this.#passivateAtMs()) {
      this.#alarm.clear();
      onVacated(this.#fence.actor);
      return;
    }
    this.#alarm.ringBy(Math.min(activation?.nextTurnAtMs ?? Infinity, this.#passivateAtMs()));
    if (activation?.isIdle) idleActors.add(this);
  }

  #nextStep(): (() => Promise<void>) | undefined {
    const activation = this.#activation;
    if (!activation) return this.#turnWanted && !this.#isClosing ? () => this.#start() : undefined;
    if (this.#isClosing ? this.#queue.length > 0 : this.#turnWanted)
      return () => this.#takeTurn(activation);
    const mayLeave = !this.#isClosing && !this.#isDue && this.#now() >= this.#passivateAtMs();
    return mayLeave ? () => this.#passivate(activation) : undefined;
  }

  async #start(): Promise<void> {
    this.#activation = await Activation.start({
      kind: this.#kind,
      fence: this.#fence,
      host: this.#host,
      poke: () => this.#activation && this.poke(),
    });
  }

  async #takeTurn(activation: Activation): Promise<void> {
    const messages = this.#queue;
    this.#queue = [];
    this.#turnWanted = false;
    await activation.turn(messages, (left) => {
      this.#queue = left.concat(this.#queue);
      this.#turnWanted = true;
    });
  }

  async #passivate(activation: Activation): Promise<void> {
    const wakeAtMs = await activation.passivate();
    this.#end(undefined);
    this.#host.expectWake(wakeAtMs);
  }

  async #recover(error: unknown): Promise<void> {
    const host = this.#host;
    const { clock, logger, meter } = host.deps;
    const { actor } = this.#fence;
    const isFull = hasCode(error, 'DISK_FULL');
    const isOutage = isFull || isTransient(error);
    // The caller is told the cause of an outage. A bug's text stays in the log.
    const cause = isOutage ? messageOf(error) : 'the request could not be completed; try again';
    // Acks, pulls and agents' replies are to be tried again, which a 507 would not be.
    const failure = new MeshError(isFull ? 'STORAGE_FULL' : 'UNAVAILABLE', cause);
    // An actor that cannot even start would keep its callers waiting for nothing.
    if (!this.#activation) {
      this.#failQueue(hasCode(error, 'FENCED') ? moved() : failure);
      this.#turnWanted = false;
    }
    this.#end(failure);
    if (this.#kind.watched) {
      // A commit that failed may have been applied all the same.
      host.turns.add(actor);
      host.announcements.add(actor, Infinity);
    }
    if (hasCode(error, 'FENCED')) {
      this.#isClosing = true;
      this.#failQueue(moved());
      host.onFenced();
      return;
    }

    const policy = isOutage ? OUTAGE_RESTARTS : ACTOR_RESTARTS;
    const earlier = this.#crashTimes?.get(policy) ?? [];
    const { crashTimes, restartAfterMs, escalate } = onCrash(policy, earlier, clock.now());
    (this.#crashTimes ??= new Map()).set(policy, crashTimes);
    meter.count('actor_restarts', { kind: this.#kind.name });
    logger[isOutage ? 'warn' : 'error'](
      { actor, cause: causeOf(error), restartAfterMs },
      'an actor crashed',
    );
    if (escalate) host.onEscalated(actor);
    this.#backOff = new AbortController();
    if (!this.#isClosing) await sleep(clock, restartAfterMs, this.#backOff.signal);
    // The cell stays for a while, or the next crash would look like the first.
    this.#lastMessageAtMs = clock.now();
    host.expectWake(clock.now());
  }

  /** An idle actor has no caller to give a reason to. */
  #end(reason: MeshError | undefined): void {
    this.#activation?.end(reason);
    this.#activation = undefined;
  }

  #failQueue(reason: MeshError): void {
    for (const { reply } of this.#queue) reply.reject(reason);
    this.#queue = [];
  }

  get #isDue(): boolean {
    return this.#now() >= (this.#activation?.nextTurnAtMs ?? Infinity);
  }

  #passivateAtMs(): number {
    if (this.#activation && !this.#activation.isIdle) return Infinity;
    return this.#lastMessageAtMs + this.#kind.passivateAfterMs;
  }

  #now(): number {
    return this.#host.deps.clock.now();
  }
}
