import type { Clock } from '../lib/clock.js';
import { causeOf, type Logger, type LogLevel } from '../lib/logger.js';
import { codeOf, hasCode, isTransient } from '../model/errors.js';
import type { Subscription } from '../model/subscription.js';

/** A failure that repeats is logged once in this time. */
const INTERVAL_MS = 60_000;

/**
 * Logs the failures that no caller hears of, since the work is tried again or left to time out.
 * All the consumers of a thread share one, so that their retries do not flood the log.
 */
export class FailureLog {
  readonly #logger: Logger;
  readonly #clock: Clock;
  readonly #logged = new Set<string>();
  #forgetAtMs = 0;

  constructor({ logger, clock }: { logger: Logger; clock: Clock }) {
    this.#logger = logger;
    this.#clock = clock;
  }

  /**
   * Gives a handler for a rejection. A hand-off, an outage, a stop and a deletion are expected, and
   * are logged where they happen. Anything else is an error.
   */
  handler(
    { tenant, id }: Pick<Subscription, 'tenant'> & { readonly id?: string },
    message: string,
    expectedLevel: LogLevel = 'debug',
  ): (error: unknown) => undefined {
    return (error) => {
      const nowMs = this.#clock.uptimeMs();
      if (nowMs >= this.#forgetAtMs) {
        this.#logged.clear();
        this.#forgetAtMs = nowMs + INTERVAL_MS;
      }
      const code = codeOf(error);
      const key = JSON.stringify([tenant, id, message, code]);
      if (this.#logged.has(key)) return;
      this.#logged.add(key);
      const isExpected =
        isTransient(error) || hasCode(error, 'SUBSCRIPTION_NOT_FOUND', 'TOPIC_NOT_FOUND');
      const fields = { tenant, subscriptionId: id, code, cause: causeOf(error) };
      this.#logger[isExpected ? expectedLevel : 'error'](fields, message);
    };
  }
}
