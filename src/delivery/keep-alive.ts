import type { Ask } from '../actors/runtime/address.js';
import { subscriptionAddress } from '../actors/topics/protocol.js';
import { idleStepMs } from '../actors/topics/subscription/idle-timer.js';
import type { Cancel, Clock } from '../lib/clock.js';
import type { Subscription } from '../model/subscription.js';
import type { FailureLog } from './failure-log.js';

interface KeepAliveOptions {
  readonly failureLog: FailureLog;
  readonly ask: Ask;
  readonly clock: Clock;
  /** A subscription could not be reached for so long that it may have expired. */
  readonly onUnreachable?: () => void;
}

/** Tells those of a consumer's subscriptions that can expire that the consumer is there. */
export class KeepAlive {
  readonly #options: KeepAliveOptions;
  #expiring: readonly Subscription[] = [];
  #afterMs = Infinity;
  /** Streams and polls that are open. */
  #open = 0;
  /** A stream or poll has ended since the last round, so one more round must report it. */
  #hasEnded = false;
  #unansweredMs = 0;
  #cancel: Cancel | undefined;

  constructor(options: KeepAliveOptions) {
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
    const { ask, clock, failureLog, onUnreachable } = this.#options;
    const isNeeded = this.#expiring.length > 0 && (this.#open > 0 || this.#hasEnded);
    this.stop();
    this.#hasEnded = false;
    if (!isNeeded) return;
    const intervalMs = idleStepMs(this.#afterMs) / 2;
    this.#unansweredMs += intervalMs;
    const touches = this.#expiring.map((subscription) =>
      ask(subscriptionAddress(subscription.tenant, subscription.id), 'touch', null).then(
        () => true,
        failureLog.handler(subscription, 'cannot tell a subscription that its consumer is there'),
      ),
    );
    void Promise.all(touches).then((answered) => {
      if (answered.every(Boolean)) this.#unansweredMs = 0;
    });
    this.#cancel = clock.after(intervalMs, () => this.#send());
    if (this.#unansweredMs >= this.#afterMs) onUnreachable?.();
  }
}
