import type { Clock } from '../../lib/clock.js';
import type { LogFields } from '../../lib/logger.js';
import type { WebhookOutcome } from '../../security/webhook-post.js';
import { type SendBudget, UNRESERVED_BYTES } from '../budget/send-budget.js';

/** A post that fails after this long has held its bytes for nothing. */
const STALLED_MS = 400;

interface OpenPostsOptions {
  readonly clock: Clock;
  readonly sendBudget: SendBudget;
  readonly stopping: AbortSignal;
  readonly fields: LogFields;
}

/**
 * Counts one webhook's large requests against the budget. An endpoint that never reads looks like
 * one that is working, so a request counts as stalled once it has taken twice as long as the last.
 */
export class OpenPosts {
  readonly #options: OpenPostsOptions;
  #open = 0;
  #lastMs = 0;
  /** Undefined until the first request has ended. */
  #hasStalled: boolean | undefined;

  constructor(options: OpenPostsOptions) {
    this.#options = options;
  }

  /** Others are cut off only for an endpoint that answers, or for the first request to a new one. */
  readonly isLowPriority = (): boolean => this.#hasStalled ?? this.#open > 0;

  /** Resolves to undefined if the request was cut off. */
  async run(
    bytes: number,
    post: (signal: AbortSignal) => Promise<WebhookOutcome>,
  ): Promise<WebhookOutcome | undefined> {
    const { clock, stopping } = this.#options;
    const beganAtMs = clock.now();
    const outcome = await (bytes > UNRESERVED_BYTES
      ? this.#runCounted(bytes, post)
      : post(stopping));
    this.#lastMs = clock.now() - beganAtMs;
    this.#hasStalled = outcome?.kind !== 'delivered' && (!outcome || this.#lastMs > STALLED_MS);
    return outcome;
  }

  async #runCounted(byteLength: number, post: (signal: AbortSignal) => Promise<WebhookOutcome>) {
    const { clock, sendBudget, stopping, fields } = this.#options;
    const own = new AbortController();
    const abort = () => own.abort();
    const dueAtMs = clock.now() + 2 * this.#lastMs;
    const progress = () => Math.min(clock.now(), dueAtMs);
    const buffer = sendBudget.open({ kind: 'webhook', fields, progress, cutOff: abort });
    buffer.hold({ byteLength });
    stopping.addEventListener('abort', abort);
    this.#open += 1;
    try {
      const outcome = await post(own.signal);
      return own.signal.aborted && outcome.kind !== 'delivered' ? undefined : outcome;
    } finally {
      this.#open -= 1;
      stopping.removeEventListener('abort', abort);
      buffer.close();
    }
  }
}
