import { deferred } from '../../lib/async.js';
import { Alarm, sleep } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { causeOf } from '../../lib/logger.js';
import { hasCode, isTransient, MeshError } from '../../model/errors.js';
import { Activation, type ActivationOptions, type QueuedMessage } from './activation.js';
import { ACTOR_RESTARTS, onCrash, OUTAGE_RESTARTS, type RestartPolicy } from './supervision.js';

/** Messages that wait for one actor's next turn. Past it: 429. */
const QUEUE_MESSAGES_MAX = 10_000;

interface CellOptions extends Omit<ActivationOptions, 'poke'> {
  /** After this long a sender has given up, so its message need not be kept. */
  readonly askTimeoutMs: number;
  /** The actor is not active, and the wake index may hold it from this time on. */
  readonly expectWake: (atMs: number) => void;
  readonly onVacated: () => void;
  readonly onFenced: () => void;
  readonly onEscalated: () => void;
}

export function moved(): MeshError {
  return new MeshError('MOVED', 'the owner of this data is changing; try again');
}

/**
 * One actor's message queue and supervisor. It starts the actor when there is work, restarts it
 * after a crash and passivates it when it is idle.
 */
export class Cell {
  readonly #options: CellOptions;
  readonly #alarm: Alarm;
  readonly #closing = new AbortController();
  #queue: QueuedMessage[] = [];
  #activation: Activation | undefined;
  #running: Promise<void> | undefined;
  #turnWanted = false;
  #lastMessageAtMs: number;
  /** By policy, so that the crashes of an outage do not make the first bug after it escalate. */
  readonly #crashTimes = new Map<RestartPolicy, readonly number[]>();

  constructor(options: CellOptions) {
    this.#options = options;
    this.#alarm = new Alarm(options.deps.clock, () => this.#run());
    this.#lastMessageAtMs = this.#now();
  }

  /** Resolves once the cell has nothing more to do for the moment. */
  get settled(): Promise<void> | undefined {
    return this.#running;
  }

  receive(name: string, body: unknown): Promise<unknown> {
    if (this.#closing.signal.aborted) return Promise.reject(moved());
    const nowMs = (this.#lastMessageAtMs = this.#now());
    while (this.#queue[0] && nowMs - this.#queue[0].arrivedAtMs > this.#options.askTimeoutMs) {
      this.#queue.shift()?.reply.reject(new MeshError('UNAVAILABLE', 'timed out; try again'));
    }
    if (this.#queue.length >= QUEUE_MESSAGES_MAX) {
      return Promise.reject(
        new MeshError('OVERLOADED', 'too many requests are waiting; slow down'),
      );
    }
    const reply = deferred<unknown>();
    this.#queue.push({ name, body, arrivedAtMs: nowMs, reply });
    this.poke();
    return reply.promise;
  }

  poke(): void {
    if (this.#closing.signal.aborted) return;
    this.#turnWanted = true;
    this.#run();
  }

  /** Lets the actor finish the messages that it has been given, and then ends it. */
  async close(): Promise<void> {
    this.#closing.abort();
    await this.#running;
    this.#alarm.clear();
    this.#end(moved());
    this.#failQueue(moved());
  }

  #run(): void {
    // Starting in a microtask lets all the messages that arrived together share one turn.
    this.#running ??= Promise.resolve().then(() => this.#work());
  }

  async #work(): Promise<void> {
    for (let step = this.#nextStep(); step; step = this.#nextStep()) {
      try {
        await step();
      } catch (error) {
        await this.#recover(error);
      }
    }
    this.#running = undefined;
    if (this.#closing.signal.aborted) return;
    if (!this.#activation && this.#now() >= this.#passivateAtMs()) {
      this.#alarm.clear();
      this.#options.onVacated();
      return;
    }
    this.#alarm.ringBy(Math.min(this.#activation?.nextTurnAtMs ?? Infinity, this.#passivateAtMs()));
  }

  #nextStep(): (() => Promise<void>) | undefined {
    const activation = this.#activation;
    const nowMs = this.#now();
    if (this.#closing.signal.aborted) {
      return activation && this.#queue.length > 0 ? () => this.#takeTurn() : undefined;
    }
    if (this.#turnWanted || (activation && nowMs >= activation.nextTurnAtMs)) {
      return () => this.#takeTurn();
    }
    return activation && nowMs >= this.#passivateAtMs()
      ? () => this.#passivate(activation)
      : undefined;
  }

  async #takeTurn(): Promise<void> {
    this.#activation ??= await Activation.start({ ...this.#options, poke: this.#pokeIfActive });
    const messages = this.#queue;
    this.#queue = [];
    this.#turnWanted = false;
    await this.#activation.turn(messages);
  }

  readonly #pokeIfActive = () => {
    if (this.#activation) this.poke();
  };

  async #passivate(activation: Activation): Promise<void> {
    const wakeAtMs = await activation.passivate();
    this.#end(moved());
    this.#options.expectWake(wakeAtMs);
  }

  async #recover(error: unknown): Promise<void> {
    const { deps, fence } = this.#options;
    const { clock, logger, meter } = deps;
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
    if (hasCode(error, 'FENCED')) {
      this.#closing.abort();
      this.#failQueue(moved());
      this.#options.onFenced();
      return;
    }

    const policy = isOutage ? OUTAGE_RESTARTS : ACTOR_RESTARTS;
    const earlier = this.#crashTimes.get(policy) ?? [];
    const { crashTimes, restartAfterMs, escalate } = onCrash(policy, earlier, clock.now());
    this.#crashTimes.set(policy, crashTimes);
    meter.count('actor_restarts', { kind: this.#options.kind.name });
    logger[isOutage ? 'warn' : 'error'](
      { actor: fence.actor, cause: causeOf(error), restartAfterMs },
      'an actor crashed',
    );
    if (escalate) this.#options.onEscalated();
    await sleep(clock, restartAfterMs, this.#closing.signal);
    // The cell stays for a while, or the next crash would look like the first.
    this.#lastMessageAtMs = clock.now();
    this.#options.expectWake(clock.now());
  }

  #end(reason: MeshError): void {
    this.#activation?.end(reason);
    this.#activation = undefined;
  }

  #failQueue(reason: MeshError): void {
    for (const { reply } of this.#queue) reply.reject(reason);
    this.#queue = [];
  }

  #passivateAtMs(): number {
    if (this.#activation && !this.#activation.isIdle) return Infinity;
    return this.#lastMessageAtMs + this.#options.kind.passivateAfterMs;
  }

  #now(): number {
    return this.#options.deps.clock.now();
  }
}
