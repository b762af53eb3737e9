import { Outbox, type OutboxBatch } from '../../client/outbox.js';
import { RETRY_FOR_MS } from '../../client/retry.js';
import { deferred } from '../../lib/async.js';
import { withoutIndexNote } from '../../model/errors.js';
import { type ApiClient, ApiError } from '../api-client.js';
import { notice } from '../terminal.js';
import { counted } from '../units.js';
import type { EventCounter } from './event-counter.js';
import type { InputEvent } from './events.js';
import { InputError } from './input-error.js';
import { describePlace } from './place.js';

/** A smaller event counts as this large, so that a batch has at most 1,000 events. */
const EVENT_BYTES_MIN = 1024;
/** Far inside the server's limit on a request, and on the events in its deduplication window. */
const BATCH_BYTES_MAX = 1000 * EVENT_BYTES_MIN;
const LINE_FEED = Buffer.from('\n');

const sizeOf = ({ json }: InputEvent) => Math.max(json.length + LINE_FEED.length, EVENT_BYTES_MIN);

/** The query that names the topic, and delays the events. */
interface Destination {
  readonly topic: string;
  readonly deliverAt?: string;
  readonly delayMs?: number;
}

interface Confirmation {
  readonly count: number;
  readonly duplicates: number;
  readonly deliverAt?: string;
}

/**
 * Sends the client's outbox over plain HTTP, which any proxy passes. With one request at a time,
 * it can say after a failure at which line of the input to go on.
 */
export class BatchSender {
  duplicates = 0;
  /** When delayed events are due, once the server has confirmed the first. */
  deliverAt: string | undefined;
  readonly #api: ApiClient;
  readonly #destination: Destination;
  readonly #published: EventCounter;
  readonly #onFailure: () => void;
  readonly #outbox = new Outbox(sizeOf, BATCH_BYTES_MAX);
  /** How many unconfirmed events the server may have stored without saying so. */
  #inDoubt = 0;
  /** Stays rejected after a failure, so that nothing overtakes the events that failed. */
  #sending: Promise<void> | undefined;
  #answered = deferred();

  /** `onFailure` is called at once, even while nobody is adding events. */
  constructor(
    api: ApiClient,
    destination: Destination,
    published: EventCounter,
    onFailure: () => void,
  ) {
    this.#api = api;
    this.#destination = destination;
    this.#published = published;
    this.#onFailure = onFailure;
  }

  /** Resolves once there is room for more. */
  async add(events: readonly InputEvent[]): Promise<void> {
    const { topic, delayMs } = this.#destination;
    for (const event of events) {
      this.#outbox.add(topic, event);
      // The first event goes alone, since the parts of a delayed batch may be due a moment apart.
      if (delayMs !== undefined && !this.deliverAt) this.#startSending();
    }
    this.#startSending();
    // The next batch is read while one is on its way.
    while (this.#outbox.bytes >= 2 * BATCH_BYTES_MAX)
      await Promise.race([this.#sending, this.#answered.promise]);
  }

  async flush(): Promise<void> {
    await this.#sending;
  }

  /** What has and has not been published, for a user who must go on after a failure. */
  describeOutcome(): string {
    const { events } = this.#published;
    const next = this.#outbox.oldest?.events[0];
    const extent = next ? `, all before ${describePlace(next.place)}` : '';
    const doubt = this.#inDoubt > 0 ? `; the next ${this.#inDoubt} may have been stored too` : '';
    const due = this.deliverAt ? `, due at ${this.deliverAt}` : '';
    if (events === 0 && doubt === '') return 'nothing was published';
    return `published ${counted(events, 'event')}${extent}${due}${doubt}`;
  }

  #startSending(): void {
    if (this.#sending || !this.#outbox.hasWaiting) return;
    this.#sending = this.#sendAll();
    this.#sending.catch(this.#onFailure);
  }

  async #sendAll(): Promise<void> {
    for (;;) {
      const batch = this.#outbox.next();
      if (!batch) break;
      await this.#api.withRetries(
        () => this.#post(batch).catch((error: unknown) => this.#onError(batch, error)),
        (cause) => {
          this.#published.clear();
          notice(`${cause} (retrying for up to ${RETRY_FOR_MS / 1000} s)`);
        },
      );
      this.#answered.resolve();
      this.#answered = deferred();
    }
    this.#sending = undefined;
  }

  async #post(batch: OutboxBatch<InputEvent>): Promise<void> {
    const body = Buffer.concat(batch.events.flatMap(({ json }) => [json, LINE_FEED]));
    // Only the first event has the delay. The others take its due time, by the server's clock.
    const query = {
      ...this.#destination,
      ...(this.deliverAt && { deliverAt: this.deliverAt, delayMs: undefined }),
    };
    const { count, duplicates, deliverAt } = await this.#api.json<Confirmation>(
      '/events/publish-batch',
      { method: 'POST', query, body },
    );
    if (count !== batch.events.length)
      throw new Error('the answer is no confirmation; check --url');
    this.#outbox.remove(batch);
    this.duplicates += duplicates;
    this.deliverAt ??= deliverAt;
    this.#inDoubt = Math.max(0, this.#inDoubt - count);
    this.#published.add(count, body.length);
  }

  /** Throws, unless smaller batches may get through. */
  #onError({ events, bytes }: OutboxBatch<InputEvent>, error: unknown): void {
    if (!(error instanceof ApiError)) throw error;
    const { status, index } = error.response ?? {};
    // This server, or a proxy before it, takes smaller requests than most.
    if (status === 413 && index === undefined && events.length > 1)
      return this.#outbox.repack(bytes / 2);
    const refused = events[index ?? (status === 413 ? 0 : -1)];
    if (refused) throw new InputError(refused.place, withoutIndexNote(error.message));
    const mayBeStored = status === undefined ? !error.isUnsent : status >= 429;
    if (mayBeStored) this.#inDoubt = Math.max(this.#inDoubt, events.length);
    throw error;
  }
}
