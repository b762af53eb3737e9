import { ignore } from '../../lib/async.js';
import { sleep } from '../../lib/clock.js';
import { sum } from '../../lib/collections.js';
import { hasCode, MeshError } from '../../model/errors.js';
import { sendRequest } from '../http.js';
import { retryDelayMs } from '../retry.js';
import type { ClientSettings } from '../settings.js';
import type { FollowUps } from './delivery.js';
import { isFinal, type Settlements } from './settlements.js';

/**
 * Larger follow-ups go over HTTP. A message over the node's limit would close the connection, and
 * so cost every open delivery an attempt.
 */
const SOCKET_BYTES_MAX = 64 * 1024;

/** Sends acks that have follow-ups. Each backs off by itself, so that one that is refused holds up no other. */
export class FollowUpAcks {
  readonly #settings: ClientSettings;
  readonly #settlements: Settlements;
  readonly #closing = new AbortController();
  readonly #open = new Set<Promise<unknown>>();
  readonly #waits = new Set<AbortController>();
  #socketBytesMax = SOCKET_BYTES_MAX;

  constructor(settings: ClientSettings, settlements: Settlements) {
    this.#settings = settings;
    this.#settlements = settlements;
  }

  get isBusy(): boolean {
    return this.#open.size > 0;
  }

  /** `onAnswer` gets the reason if the follow-ups are refused for good. Then nothing was acked. */
  send(deliveryId: string, followUps: FollowUps, onAnswer: (refusal?: MeshError) => void): void {
    const sending = this.#send(deliveryId, followUps).then((refusal) => {
      this.#open.delete(sending);
      if (this.#closing.signal.aborted) return;
      if (!refusal) return onAnswer();
      const { code, message, index } = refusal;
      const error = new MeshError(code, `a follow-up was refused: ${message}`, { index });
      this.#settings.onError(error);
      onAnswer(error);
    });
    this.#open.add(sending);
  }

  async idle(): Promise<void> {
    while (this.isBusy) await Promise.all(this.#open);
  }

  close(): void {
    this.#closing.abort();
    for (const wait of this.#waits) wait.abort();
  }

  async #send(deliveryId: string, followUps: FollowUps): Promise<MeshError | undefined> {
    const { clock, onError } = this.#settings;
    const invalid = (await Promise.all(followUps.refusals)).find(Boolean);
    if (invalid) return invalid;
    const bytes = sum(followUps.texts, ({ length }) => length);
    for (let failures = 1; !this.#closing.signal.aborted; failures++) {
      const isSmall = bytes <= this.#socketBytesMax;
      const error = await (isSmall
        ? this.#settlements.ackAndPublish(deliveryId, followUps)
        : this.#post(deliveryId, followUps));
      if (!error) break;
      if (isSmall && error.code === 'BODY_TOO_LARGE') {
        // The node does not say which message it was. Over HTTP, only that one is refused.
        this.#socketBytesMax = Math.min(this.#socketBytesMax, bytes - 1);
      } else if (isFinal(error)) {
        return error;
      } else {
        onError(error);
        await this.#untilClosed((signal) => sleep(clock, retryDelayMs(clock, failures), signal));
      }
    }
    return undefined;
  }

  /** Each wait has its own signal, since Node warns of many listeners on one. */
  #untilClosed<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const wait = new AbortController();
    if (this.#closing.signal.aborted) wait.abort();
    this.#waits.add(wait);
    return work(wait.signal).finally(() => this.#waits.delete(wait));
  }

  #post(deliveryId: string, { topics, texts }: FollowUps): Promise<MeshError | undefined> {
    const publish = texts.map(
      (text, at) => `{"topic":${JSON.stringify(topics[at])},"event":${text}}`,
    );
    const body = `{"deliveryId":${JSON.stringify(deliveryId)},"publish":[${publish.join()}]}`;
    return this.#untilClosed((signal) =>
      sendRequest(this.#settings, { path: '/events/ack', body, signal }),
    )
      .then(ignore, (error: unknown) => error)
      .then((error) =>
        error instanceof MeshError && !hasCode(error, 'DELIVERY_STALE') ? error : undefined,
      );
  }
}
