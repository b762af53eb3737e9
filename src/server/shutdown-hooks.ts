import { causeOf, type Logger } from '../lib/logger.js';

/** What must be done to stop the parts of a server that have started. */
export class ShutdownHooks {
  readonly #logger: Logger;
  readonly #hooks: (() => unknown)[] = [];

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  readonly add = (stop: () => unknown): void => void this.#hooks.push(stop);

  /** The last to start goes first. Each failure is logged, and the first is thrown at the end. */
  async runAll(): Promise<void> {
    const failures: unknown[] = [];
    for (const stop of this.#hooks.toReversed()) {
      try {
        await stop();
      } catch (error) {
        this.#logger.error({ cause: causeOf(error) }, 'a part of the server failed to stop');
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
  }
}
