import { atOnce, soon } from '#platform';
import { deferred, type Deferred } from '../lib/async.js';
import { Alarm } from '../lib/clock.js';
import { isTransient, MeshError, withoutIndexNote } from '../model/errors.js';
import type { Connection } from './connection.js';
import { type Delay, delayFields } from './delay.js';
import { encodeEvent, type Publishable } from './events.js';
import { Outbox, type OutboxBatch } from './outbox.js';
import {
  confirmAll,
  failAll,
  type PublishConfirmation,
  type PublishListener,
  type QueuedEvent,
} from './receipts.js';
import { Reconnector } from './reconnector.js';
import { retryDelayMs } from './retry.js';
import { type ClientSettings, SILENT_BEATS_MAX } from './settings.js';
import { type Unchecked, ValidationQueue } from './validation-queue.js';
import { validatorTimeout } from './validators.js';

/** A round sends every waiting batch. With this many unanswered, new events wait for the next. */
const ROUNDS_IN_FLIGHT_MAX = 4;
/** Keeps one client well inside the memory that a node has for publishes. */
const BYTES_IN_FLIGHT_MAX = 4 * 1024 * 1024;
/** Large enough to spread a command's cost, small enough that several overlap on the server. */
const BATCH_BYTES_MAX = 256 * 1024;

/** A batch this large waits for nothing, so the server works on it while the next is encoded. */
const SEND_NOW_BYTES = 64 * 1024;

/** A character counts as a byte: measuring UTF-8 would cost a pass over each event. */
const bytesOf = ({ text }: QueuedEvent) => text.length;

/** Sends the outbox over one connection, and after any failure sends the rest again, in order. */
export class Publisher {
  readonly #settings: ClientSettings;
  readonly #reconnector: Reconnector;
  readonly #outbox = new Outbox(bytesOf, BATCH_BYTES_MAX);
  readonly #unchecked: ValidationQueue;
  readonly #deadline: Alarm;
  readonly #retry: Alarm;
  #roundsInFlight = 0;
  #bytesInFlight = 0;
  /**
   * After a failure: `draining` until all that was sent is answered, `backingOff`,
   * and `resuming` with a single batch, since the server would refuse all behind a bad one.
   */
  #phase: 'flowing' | 'draining' | 'backingOff' | 'resuming' = 'flowing';
  #failures = 0;
  #lastError: MeshError | undefined;
  /** Every unconfirmed event fails with it, once the batches in flight have been answered. */
  #halt: MeshError | undefined;
  #isSendDue = false;
  #hasRoom: Deferred<void> | undefined;
  #isEmpty: Deferred<void> | undefined;

  constructor(settings: ClientSettings) {
    this.#settings = settings;
    this.#unchecked = new ValidationQueue(settings.validators, (...args) =>
      this.#onJudged(...args),
    );
    this.#deadline = new Alarm(settings.clock, () => this.#checkDeadline());
    this.#retry = new Alarm(settings.clock, () => this.#resume());
    this.#reconnector = new Reconnector(settings, '', {
      opened: () => this.#sendSoon(),
      closed: (error) => {
        this.#lastError = error;
        if (error.code === 'BODY_TOO_LARGE') this.#shrink(error);
        else if (!isTransient(error)) this.#giveUp(error);
        this.#sendSoon();
      },
    });
  }

  /** Of the events that are neither confirmed nor failed. */
  get bytes(): number {
    return this.#outbox.bytes + this.#unchecked.bytes;
  }

  get isFull(): boolean {
    return this.bytes >= this.#settings.maxQueuedBytes;
  }

  /** The listener may be called before this returns. */
  publish(
    topic: string,
    events: readonly Publishable[],
    listener: PublishListener,
    delay?: Delay,
  ): void {
    const { clock, retryForMs, validators } = this.#settings;
    const hasSchema = validators.has(topic);
    const nowMs = clock.now();
    let batchBytes = 0;
    events.forEach((event, index) => {
      try {
        const queued = { text: encodeEvent(event), delay, listener, index };
        if (hasSchema) this.#unchecked.add({ topic, event: queued, startedAtMs: nowMs });
        else batchBytes = this.#outbox.add(topic, queued, nowMs, delay !== undefined).bytes;
      } catch (error) {
        listener.fail(index, error as MeshError);
      }
    });
    this.#deadline.ringBy(nowMs + retryForMs);
    const connection = this.#reconnector.open;
    if (connection && batchBytes >= SEND_NOW_BYTES && this.#phase === 'flowing')
      this.#sendRound(connection);
    this.#sendSoon();
  }

  async ready(): Promise<void> {
    while (this.isFull) await (this.#hasRoom ??= deferred()).promise;
  }

  async close(): Promise<void> {
    if (this.bytes > 0) await (this.#isEmpty ??= deferred()).promise;
    await this.#reconnector.leave(SILENT_BEATS_MAX * this.#settings.heartbeatMs);
    this.#deadline.clear();
    this.#retry.clear();
  }

  #onJudged({ topic, event, startedAtMs }: Unchecked, refusal?: MeshError): void {
    if (refusal) {
      failAll([event], refusal);
      return this.#announceRoom();
    }
    this.#outbox.add(topic, event, startedAtMs, event.delay !== undefined);
    this.#sendSoon();
  }

  /** On a busy connection, a batch first takes in what the input that has already arrived leads to. */
  #sendSoon(): void {
    if (this.#isSendDue || !this.#outbox.hasWaiting) return;
    this.#isSendDue = true;
    (this.#roundsInFlight === 0 ? atOnce : soon)(() => {
      this.#isSendDue = false;
      if (!this.#outbox.hasWaiting) return;
      const connection = this.#reconnector.open;
      if (!connection) this.#reconnector.connect();
      else if (this.#maySend) this.#sendRound(connection);
    });
  }

  get #maySend(): boolean {
    if (this.#phase === 'resuming') return this.#roundsInFlight === 0;
    return this.#phase === 'flowing' && this.#roundsInFlight < ROUNDS_IN_FLIGHT_MAX;
  }

  #sendRound(connection: Connection): void {
    const resume = this.#phase === 'resuming';
    let unanswered = 0;
    while (this.#bytesInFlight < BYTES_IN_FLIGHT_MAX && !(resume && unanswered > 0)) {
      const batch = this.#outbox.next();
      if (!batch) break;
      const { topic, isDelayed, bytes, events } = batch;
      if (unanswered++ === 0) this.#roundsInFlight += 1;
      this.#bytesInFlight += bytes;
      const onAnswer = (answer: PublishConfirmation | MeshError) => {
        if (--unanswered === 0) this.#roundsInFlight -= 1;
        this.#bytesInFlight -= bytes;
        if (answer instanceof MeshError) this.#fail(batch, answer);
        else this.#confirm(batch, answer);
        if (this.#phase === 'draining' && this.#roundsInFlight === 0) this.#backOff();
        this.#announceRoom();
        this.#sendSoon();
      };
      const texts = events.map(({ text }) => text);
      const delays = isDelayed && delayFields(events.map(({ delay }) => delay));
      connection.ask({ type: 'publish', topic, resume, ...delays }, onAnswer, texts);
    }
  }

  #confirm(batch: OutboxBatch<QueuedEvent>, answer: PublishConfirmation): void {
    confirmAll(this.#outbox.remove(batch), answer);
    if (this.#phase !== 'resuming') return;
    this.#phase = 'flowing';
    this.#failures = 0;
    this.#lastError = undefined;
  }

  #fail(batch: OutboxBatch<QueuedEvent>, error: MeshError): void {
    this.#phase = 'draining';
    // A lost connection has been reported already, and the reconnector has a back-off of its own.
    if (!this.#reconnector.open) return;
    if (error.code === 'EARLIER_PUBLISH_FAILED') return;
    if (isTransient(error)) {
      this.#failures += 1;
      this.#lastError = error;
      return this.#settings.onError(error);
    }
    const refusal = new MeshError(error.code, withoutIndexNote(error.message));
    if (this.#settings.haltsOn(refusal)) this.#halt ??= refusal;
    else failAll(this.#outbox.remove(batch, error.index), refusal);
  }

  #backOff(): void {
    const { clock } = this.#settings;
    if (this.#halt) this.#giveUp(this.#halt);
    this.#outbox.rewind();
    if (this.#failures === 0) return this.#resume();
    this.#phase = 'backingOff';
    this.#retry.ringBy(clock.now() + retryDelayMs(clock, this.#failures));
  }

  #resume(): void {
    this.#phase = 'resuming';
    this.#sendSoon();
  }

  /** The node closed the connection on a message over its limit, so the largest batch is over it. */
  #shrink({ message }: MeshError): void {
    const sizes = Array.from(this.#outbox.sent, (batch) => ({ batch, bytes: wireBytesOf(batch) }));
    const largest = sizes.sort((a, b) => b.bytes - a.bytes)[0]?.batch;
    if (!largest) return;
    if (largest.events.length > 1) return this.#outbox.repack(largest.bytes / 2);
    failAll(this.#outbox.remove(largest), new MeshError('EVENT_TOO_LARGE', message));
  }

  /** When the oldest event runs out of time, those behind it fail too, so that none overtakes it. */
  #checkDeadline(): void {
    const { clock, retryForMs } = this.#settings;
    this.#checkValidators();
    const dueMs = (this.#outbox.oldest?.startedAtMs ?? Infinity) + retryForMs;
    if (dueMs > clock.now()) return this.#deadline.ringBy(dueMs);
    const cause = this.#lastError;
    const error = new MeshError(
      cause && isTransient(cause) ? cause.code : 'UNAVAILABLE',
      `not confirmed within ${retryForMs} ms, though it may be stored: ${cause?.message ?? 'no answer'}`,
      { cause },
    );
    if (this.#roundsInFlight > 0) this.#reconnector.open?.drop('it left publishes unanswered');
    this.#giveUp(error);
  }

  #checkValidators(): void {
    const { clock, retryForMs } = this.#settings;
    for (const { topic, startedAtMs } of this.#unchecked.heads) {
      if (startedAtMs + retryForMs > clock.now()) this.#deadline.ringBy(startedAtMs + retryForMs);
      else failAll(this.#unchecked.clear(topic), validatorTimeout(topic, retryForMs));
    }
    this.#announceRoom();
  }

  #giveUp(error: MeshError): void {
    this.#halt = undefined;
    for (const { events } of this.#outbox.clear()) failAll(events, error);
    failAll(this.#unchecked.clear(), error);
    this.#announceRoom();
  }

  #announceRoom(): void {
    if (this.bytes === 0) this.#isEmpty?.resolve();
    if (this.isFull) return;
    this.#hasRoom?.resolve();
    this.#hasRoom = undefined;
  }
}

function wireBytesOf({ events }: OutboxBatch<QueuedEvent>): number {
  return new TextEncoder().encode(events.map(({ text }) => text).join('\n')).length;
}
