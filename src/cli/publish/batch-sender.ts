import { setImmediate as nextTurn } from 'node:timers/promises';
import { backoffMs, type Clock, sleep } from '../../lib/clock.js';
import { sum } from '../../lib/collections.js';
import { type ApiClient, ApiError } from '../api-client.js';
import { notice } from '../terminal.js';
import { counted } from '../units.js';
import type { InputEvent } from './events.js';
import { describePosition, InputError } from './input-error.js';
import type { EventCounter } from './progress.js';

/** Far inside the server's limit on a request, and the number of events in its retry window. */
const BATCH_BYTES = 1024 * 1024;
const BATCH_EVENTS = 1000;
const RETRY_FIRST_MS = 100;
const RETRY_MS_MAX = 2000;
/** Half of the time for which the server recognises a repeat, so that none is stored twice. */
const PATIENCE_MS = 60_000;
const LINE_FEED = Buffer.from('\n');

export interface OutboxParts {
  readonly api: ApiClient;
  readonly topic: string;
  readonly clock: Clock;
  readonly progress: EventCounter;
  /** Hears of a failure at once, even while nobody is adding events. */
  readonly onFailure: () => void;
}

/**
 * Sends events in order: one request at a time, of whatever has gathered meanwhile. So a lone
 * event goes at once, and a file goes in full batches.
 */
export class Outbox {
  duplicates = 0;
  readonly #parts: OutboxParts;
  /** Not yet confirmed, including those being sent. */
  readonly #waiting: InputEvent[] = [];
  #waitingBytes = 0;
  /** How many of them the server may have stored without saying so. */
  #inDoubt = 0;
  #batchBytes = BATCH_BYTES;
  #hasConnected = false;
  /** Stays rejected after a failure, so that nothing overtakes the events that failed. */
  #sending: Promise<void> | undefined;

  constructor(parts: OutboxParts) {
    this.#parts = parts;
  }

  /** Resolves once there is room for more. */
  async add(event: InputEvent): Promise<void> {
    this.#waiting.push(event);
    this.#waitingBytes += sizeOf(event);
    if (!this.#sending) {
      this.#sending = this.#sendAll();
      this.#sending.catch(this.#parts.onFailure);
    }
    const isFull =
      this.#waiting.length >= 2 * BATCH_EVENTS || this.#waitingBytes >= 2 * BATCH_BYTES;
    if (isFull) await this.#sending;
  }

  async flush(): Promise<void> {
    await this.#sending;
  }

  /** What has and has not been published, for a user who must go on after a failure. */
  describeOutcome(): string {
    const { events } = this.#parts.progress;
    const [next] = this.#waiting;
    const extent = next ? `, all before ${describePosition(next.place)}` : '';
    const doubt = this.#inDoubt > 0 ? `; the next ${this.#inDoubt} may have been stored too` : '';
    if (events === 0 && doubt === '') return 'nothing was published';
    return `published ${counted(events, 'event')}${extent}${doubt}`;
  }

  async #sendAll(): Promise<void> {
    // Lets the rest of the chunk that is being read join the batch.
    await nextTurn();
    while (this.#waiting.length > 0) await this.#sendNext();
    this.#sending = undefined;
  }

  async #sendNext(): Promise<void> {
    const { clock, progress } = this.#parts;
    const batch = this.#nextBatch();
    const deadlineMs = clock.now() + PATIENCE_MS;
    for (let failures = 1; ; failures++) {
      const error = await this.#post(batch);
      if (!error) return;
      const { answer, isUnsent, isTransient, message } = error;
      if (answer?.status === 413 && answer.index === undefined && batch.length > 1) {
        // This server, or a proxy before it, takes smaller requests than most.
        this.#batchBytes = sum(batch, sizeOf) / 2;
        return;
      }
      const culprit = batch[answer?.index ?? (answer?.status === 413 ? 0 : -1)];
      if (culprit) throw new InputError(culprit.place, message.replace(/ \(event at index.*/, ''));

      this.#hasConnected ||= !isUnsent;
      const mayBeStored = answer ? answer.status >= 429 : !isUnsent;
      if (mayBeStored) this.#inDoubt = Math.max(this.#inDoubt, batch.length);
      const delayMs = answer?.retryAfterMs ?? backoffMs(failures, RETRY_FIRST_MS, RETRY_MS_MAX);
      if (!isTransient || !this.#hasConnected || clock.now() + delayMs > deadlineMs) throw error;
      progress.clear();
      if (failures === 1) notice(`${message} (retrying for up to ${PATIENCE_MS / 1000} s)`);
      await sleep(clock, delayMs);
    }
  }

  #nextBatch(): InputEvent[] {
    let bytes = 0;
    const overflow = this.#waiting.findIndex(
      (event) => (bytes += sizeOf(event)) > this.#batchBytes,
    );
    return this.#waiting.slice(0, Math.min(BATCH_EVENTS, overflow < 0 ? Infinity : overflow || 1));
  }

  /** Resolves to the failure, if there is one. */
  async #post(batch: readonly InputEvent[]): Promise<ApiError | undefined> {
    const { api, topic, progress } = this.#parts;
    const body = Buffer.concat(batch.flatMap(({ json }) => [json, LINE_FEED]));
    try {
      const { count, duplicates } = await api.json<{ count: number; duplicates: number }>(
        '/events/publish-batch',
        { method: 'POST', query: { topic }, body },
      );
      if (count !== batch.length) throw new Error('the answer is no confirmation; check --url');
      this.duplicates += duplicates;
    } catch (error) {
      if (error instanceof ApiError) return error;
      throw error;
    }
    this.#hasConnected = true;
    this.#waiting.splice(0, batch.length);
    this.#waitingBytes -= body.length;
    this.#inDoubt = Math.max(0, this.#inDoubt - batch.length);
    progress.add(batch.length, body.length);
    return undefined;
  }
}

function sizeOf({ json }: InputEvent): number {
  return json.length + LINE_FEED.length;
}
