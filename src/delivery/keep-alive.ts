import type { Ask } from '../actors/runtime/address.js';
import { subscriptionAddress } from '../actors/topics/protocol.js';
import { idleStepMs } from '../actors/topics/subscription/idle-timer.js';
import type { Cancel, Clock } from '../lib/clock.js';
import { entryOf } from '../lib/collections.js';
import type { Subscription } from '../model/subscription.js';
import type { FailureLog } from './failure-log.js';

interface KeepAliveOptions {
  readonly failureLog: FailureLog;
  readonly ask: Ask;
  readonly clock: Clock;
  /** A subscription could not be reached for so long that it may have expired. */
  readonly onUnreachable?: () => void;
}

/** A thread's consumers all get a subscription from one catalog, and so share its entry here. */
const heartbeats = new WeakMap<Subscription, Heartbeat>();

/** Tells those of a consumer's subscriptions that can expire that the consumer is there. */
export class KeepAlive {
  readonly #options: KeepAliveOptions;
  readonly #consumer: Consumer;
  #heartbeats = new Set<Heartbeat>();
  /** Streams and polls that are open. */
  #open = 0;

  constructor(options: KeepAliveOptions) {
    this.#options = options;
    this.#consumer = { onUnreachable: options.onUnreachable };
  }

  follow(subscriptions: readonly Subscription[]): void {
    const before = this.#heartbeats;
    this.#heartbeats = new Set(
      subscriptions.flatMap((subscription) => {
        const afterMs = subscription.options.expireAfterIdleMs;
        if (afterMs === null) return [];
        const create = () => new Heartbeat(this.#options, subscription, afterMs);
        return entryOf(heartbeats, subscription, create);
      }),
    );
    for (const heartbeat of before)
      if (!this.#heartbeats.has(heartbeat)) heartbeat.remove(this.#consumer);
    this.#report();
  }

  /** The consumer is there until the returned function is called. */
  begin(): () => void {
    if (++this.#open === 1) this.#report();
    return () => {
      if (--this.#open === 0) this.#report();
    };
  }

  stop(): void {
    this.follow([]);
  }

  #report(): void {
    for (const heartbeat of this.#heartbeats) heartbeat.set(this.#consumer, this.#open > 0);
  }
}

type Consumer = Pick<KeepAliveOptions, 'onUnreachable'>;

/** Touches one subscription for all its consumers on this thread, however many they are. */
class Heartbeat {
  readonly #options: Omit<KeepAliveOptions, 'onUnreachable'>;
  readonly #subscription: Subscription;
  readonly #afterMs: number;
  readonly #consumers = new Set<Consumer>();
  /** Those with an open stream or poll. */
  readonly #present = new Set<Consumer>();
  /** A stream or poll has ended since the last round, so one more round must report it. */
  #hasEnded = false;
  #unansweredMs = 0;
  #cancel: Cancel | undefined;

  constructor({ ask, clock, failureLog }: KeepAliveOptions, of: Subscription, afterMs: number) {
    this.#options = { ask, clock, failureLog };
    this.#subscription = of;
    this.#afterMs = afterMs;
  }

  set(consumer: Consumer, isPresent: boolean): void {
    this.#consumers.add(consumer);
    if (isPresent) this.#present.add(consumer);
    else if (this.#present.delete(consumer)) this.#hasEnded = true;
    if (!this.#cancel) this.#send();
  }

  remove(consumer: Consumer): void {
    this.#consumers.delete(consumer);
    this.#present.delete(consumer);
    if (this.#consumers.size > 0) return;
    this.#cancel?.();
    heartbeats.delete(this.#subscription);
  }

  #send(): void {
    const { ask, clock, failureLog } = this.#options;
    const subscription = this.#subscription;
    const isNeeded = this.#present.size > 0 || this.#hasEnded;
    this.#cancel = undefined;
    this.#hasEnded = false;
    if (!isNeeded) return;
    const intervalMs = idleStepMs(this.#afterMs) / 2;
    this.#unansweredMs += intervalMs;
    ask(subscriptionAddress(subscription.tenant, subscription.id), 'touch', null).then(
      () => (this.#unansweredMs = 0),
      failureLog.handler(subscription, 'cannot tell a subscription that its consumer is there'),
    );
    this.#cancel = clock.after(intervalMs, () => this.#send());
    if (this.#unansweredMs >= this.#afterMs)
      for (const { onUnreachable } of this.#present) onUnreachable?.();
  }
}
