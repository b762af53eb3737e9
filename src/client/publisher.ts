import { soon } from '#platform';
import { deferred, type Deferred } from '../lib/async.js';
import { Alarm } from '../lib/clock.js';
import { isTransient, MeshError } from '../model/errors.js';
import type { Connection } from './connection.js';
import { encodeEvent, type Publishable } from './events.js';
import { type OutboxBatch, type QueuedEvent, Outbox, type PublishListener } from './outbox.js';
import { Reconnector } from './reconnector.js';
import { retryDelayMs, type Settings, SILENT_BEATS_MAX } from './settings.js';

/** A round sends all that waits. While so many are unanswered, new events gather for the next. */
const ROUNDS_IN_FLIGHT_MAX = 4;
/** Keeps one client well inside the memory that a node has for publishes. */
const BYTES_IN_FLIGHT_MAX = 4 * 1024 * 1024;

const INDEX_NOTE = / \(event at index \d+\)$/;

interface PublishConfirmation {
  readonly partitions: readonly number[];
  readonly offsets: readonly number[];
  readonly duplicates: readonly number[];
}

/** Sends the outbox over one connection, and after any failure sends the rest again, in order. */
export class Publisher {
  readonly #settings: Settings;
  readonly #reconnector: Reconnector;
  readonly #outbox = new Outbox();
  readonly #deadline: Alarm;
  readonly #retry: Alarm;
  #roundsInFlight = 0;
  #bytesInFlight = 0;
  /**
   * After a failure: `draining` until all that was sent is answered, `resting` for the back-off,
   * and `resuming` with a single batch, since the server would refuse all behind a bad one.
   */
  #phase: 'flowing' | 'draining' | 'resting' | 'resuming' = 'flowing';
  #failures = 0;
  #lastError: MeshError | undefined;
  /** All that is unconfirmed fails with it, once what was sent has been answered. */
  #halt: MeshError | undefined;
  #isSendDue = false;
  #hasRoom: Deferred<void> | undefined;
  #isEmpty: Deferred<void> | undefined;

  constructor(settings: Settings) {
    this.#settings = settings;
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

  get isFull(): boolean {
    return this.#outbox.bytes >= this.#settings.maxQueuedBytes;
  }

  /** Tells the sender how each event has fared, perhaps at once. */
  publish(topic: string, events: readonly Publishable[], sender: PublishListener): void {
    const { clock, retryForMs } = this.#settings;
    const nowMs = clock.now();
    events.forEach((event, index) => {
      try {
        this.#outbox.add(topic, { text: encodeEvent(event), sender, index }, nowMs);
      } catch (error) {
        sender.fail(index, error as MeshError);
      }
    });
    this.#deadline.ringBy(nowMs + retryForMs);
    this.#sendSoon();
  }

  async ready(): Promise<void> {
    while (this.isFull) await (this.#hasRoom ??= deferred()).promise;
  }

  async close(): Promise<void> {
    if (this.#outbox.oldest) await (this.#isEmpty ??= deferred()).promise;
    await this.#reconnector.leave(SILENT_BEATS_MAX * this.#settings.heartbeatMs);
    this.#deadline.clear();
    this.#retry.clear();
  }

  #sendSoon(): void {
    if (this.#isSendDue) return;
    this.#isSendDue = true;
    soon(() => {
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
      const { topic, bytes, entries } = batch;
      if (unanswered++ === 0) this.#roundsInFlight += 1;
      this.#bytesInFlight += bytes;
      const onAnswer = (answer: PublishConfirmation | MeshError) => {
        if (--unanswered === 0) this.#roundsInFlight -= 1;
        this.#bytesInFlight -= bytes;
        if (answer instanceof MeshError) this.#fail(batch, answer);
        else this.#confirm(batch, answer);
        if (this.#phase === 'draining' && this.#roundsInFlight === 0) this.#rest();
        this.#announceRoom();
        this.#sendSoon();
      };
      const texts = entries.map(({ text }) => text);
      connection.ask({ type: 'publish', topic, resume }, onAnswer, texts);
    }
  }

  #confirm(batch: OutboxBatch, { partitions, offsets, duplicates }: PublishConfirmation): void {
    const repeated = new Set(duplicates);
    this.#outbox.remove(batch).forEach(({ sender, index }, place) => {
      const partition = partitions[place] as number;
      sender.confirm(index, {
        partition,
        offset: offsets[place] as number,
        duplicate: repeated.has(place),
      });
    });
    if (this.#phase !== 'resuming') return;
    this.#phase = 'flowing';
    this.#failures = 0;
    this.#lastError = undefined;
  }

  #fail(batch: OutboxBatch, error: MeshError): void {
    this.#phase = 'draining';
    // A lost connection has been reported already, and the reconnector has a back-off of its own.
    if (!this.#reconnector.open) return;
    if (error.code === 'EARLIER_PUBLISH_FAILED') return;
    if (isTransient(error)) {
      this.#failures += 1;
      this.#lastError = error;
      return this.#settings.onError(error);
    }
    // Its index is a place in a batch that the caller knows nothing of.
    const refusal = new MeshError(error.code, error.message.replace(INDEX_NOTE, ''));
    if (this.#settings.haltsOn(refusal)) this.#halt ??= refusal;
    else failAll(this.#outbox.remove(batch, error.index), refusal);
  }

  #rest(): void {
    const { clock } = this.#settings;
    if (this.#halt) this.#giveUp(this.#halt);
    this.#outbox.rewind();
    if (this.#failures === 0) return this.#resume();
    this.#phase = 'resting';
    this.#retry.ringBy(clock.now() + retryDelayMs(clock, this.#failures));
  }

  #resume(): void {
    this.#phase = 'resuming';
    this.#sendSoon();
  }

  /** The node hung up on a message over its limit. The largest in flight is surely one. */
  #shrink({ message }: MeshError): void {
    const sizes = Array.from(this.#outbox.sent, (batch) => ({ batch, bytes: wireBytesOf(batch) }));
    const largest = sizes.sort((a, b) => b.bytes - a.bytes)[0]?.batch;
    if (!largest) return;
    if (largest.entries.length > 1) return this.#outbox.repack(largest.bytes / 2);
    failAll(this.#outbox.remove(largest), new MeshError('EVENT_TOO_LARGE', message));
  }

  /** When the oldest event runs out of time, those behind it fail too, so that none overtakes it. */
  #checkDeadline(): void {
    const { clock, retryForMs } = this.#settings;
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

  #giveUp(error: MeshError): void {
    this.#halt = undefined;
    for (const { entries } of this.#outbox.clear()) failAll(entries, error);
    this.#announceRoom();
  }

  #announceRoom(): void {
    if (!this.#outbox.oldest) this.#isEmpty?.resolve();
    if (this.isFull) return;
    this.#hasRoom?.resolve();
    this.#hasRoom = undefined;
  }
}

function failAll(entries: readonly QueuedEvent[], error: MeshError): void {
  for (const { sender, index } of entries) sender.fail(index, error);
}

function wireBytesOf({ entries }: OutboxBatch): number {
  return new TextEncoder().encode(entries.map(({ text }) => text).join('\n')).length;
}
