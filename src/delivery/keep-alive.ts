import type { Ask } from '../actors/runtime/address.js';
import { subscriptionAddress } from '../actors/topics/protocol.js';
import { idleStepMs } from '../actors/topics/subscription/idle-timer.js';
import { ignore } from '../lib/async.js';
import type { Cancel, Clock } from '../lib/clock.js';
import type { Subscription } from '../model/subscription.js';

interface Options {
  readonly ask: Ask;
  readonly clock: Clock;
  /** A subscription could not be reached for so long that it may have expired. */
  readonly onUnreachable?: () => void;
}

/** Tells those of a consumer's subscriptions that can expire that the consumer is there. */
export class KeepAlive {
  readonly #options: Options;
  #expiring: readonly Subscription[] = [];
  #afterMs = Infinity;
  /** Streams and polls that are open. */
  #open = 0;
  /** A stream or poll has ended since the last round, so one more round must report it. */
  #hasEnded = false;
  #unansweredMs = 0;
  #cancel: Cancel | undefined;

  constructor(options: Options) {
    this.#options = options;
  }

  follow(subscriptions: readonly Subscription[]): void {
    const before = this.#expiring;
    this.#expiring = subscriptions.filter(({ options }) => options.expireAfterIdleMs !== null);
    this.#afterMs = this.#expiring.reduce(
      (ms, { options }) => Math.min(ms, options.expireAfterIdleMs ?? ms),
      Infinity,
    );
    if (this.#expiring.some((subscription) => !before.includes(subscription))) this.#send();
  }

  /** The consumer is there until the returned function is called. */
  begin(): () => void {
    this.#open += 1;
    if (!this.#cancel) this.#send();
    return () => {
      this.#open -= 1;
      this.#hasEnded = true;
    };
  }

  stop(): void {
    this.#cancel?.();
    this.#cancel = undefined;
  }

  #send(): void {
    const { ask, clock, onUnreachable } = this.#options;
    const isNeeded = this.#expiring.length > 0 && (this.#open > 0 || this.#hasEnded);
    this.stop();
    this.#hasEnded = false;
    if (!isNeeded) return;
    const intervalMs = idleStepMs(this.#afterMs) / 2;
    this.#unansweredMs += intervalMs;
    Promise.all(
      this.#expiring.map(({ tenant, id }) => ask(subscriptionAddress(tenant, id), 'touch', null)),
    ).then(() => (this.#unansweredMs = 0), ignore);
    this.#cancel = clock.after(intervalMs, () => this.#send());
    if (this.#unansweredMs >= this.#afterMs) onUnreachable?.();
  }
}
