import { Serial, unlessAborted } from '../lib/async.js';
import type { Clock } from '../lib/clock.js';
import { ReadSize } from './budget/read-size.js';
import { type SendBudget, UNRESERVED_BYTES } from './budget/send-budget.js';
import { SendWindow } from './budget/send-window.js';
import { PARK_MS } from './puller.js';
import type { PageReader, SharedPage } from './tail-reads.js';

interface TailPagerOptions {
  readonly clock: Clock;
  readonly sendBudget: SendBudget;
  readonly signal: AbortSignal;
  /** Undefined if the connection can take more. */
  readonly drained: () => Promise<void> | undefined;
}

/** What a tail knows of one partition's next page. */
export class NextPage {
  readonly size = new ReadSize();
  /** The size of its first event as it is stored, or 0 if there may be none yet. */
  firstBytes = 0;
}

/** Reads one tail's pages, from all its partitions, within one window. */
export class TailPager {
  readonly #options: TailPagerOptions;
  readonly #window: SendWindow;
  readonly #waiting = new Serial();

  constructor(options: TailPagerOptions) {
    this.#options = options;
    this.#window = new SendWindow(options.sendBudget);
  }

  /**
   * Reads a page, and gives it to `send`. It does not if another tail has read it and this one has
   * no room for it, or if the signal aborts.
   */
  async read(reader: PageReader, offset: number, next: NextPage, send: (page: SharedPage) => void) {
    const { clock, sendBudget, signal, drained } = this.#options;
    const shared = reader.join(offset, next.firstBytes);
    if (shared) {
      const page = await unlessAborted(shared, signal);
      if (!page) return;
      const fits = page.bytes <= UNRESERVED_BYTES || (sendBudget.hasRoom && !drained());
      this.#note(next, page, fits);
      if (fits) send(page);
      return;
    }
    const plan = next.size.plan(Infinity, next.firstBytes > 0, clock.now());
    const reservation = this.#window.tryReserve(plan) ?? (await this.#waitForRoom(plan.needed));
    if (!reservation) return;
    const limits = next.size.limits(reservation, PARK_MS);
    const maxDecodedBytes = () => this.#window.maxDecodedBytes(reservation);
    // Others may have begun to read it while this tail waited.
    const reading =
      reader.join(offset, limits.maxBytes) ?? reader.read(offset, { ...limits, maxDecodedBytes });
    const page = await unlessAborted(reading, signal).finally(reservation.release);
    if (!page) return;
    this.#note(next, page, true);
    send(page);
  }

  #waitForRoom(bytes: number) {
    const { signal, drained } = this.#options;
    return this.#waiting.run(async () => {
      const draining = drained();
      if (draining) await unlessAborted(draining, signal);
      return this.#window.reserve(bytes, signal);
    });
  }

  #note(next: NextPage, page: SharedPage, isSent: boolean): void {
    const { events, bytes, growth = 1, needsBytes = 0 } = page;
    const [first] = events;
    if (first) next.size.noteAnswer(events.length, bytes / growth, this.#options.clock.now());
    if (page.growth) next.size.noteGrowth(growth);
    next.firstBytes = first && !isSent ? first.json.length / growth : needsBytes;
    if (next.firstBytes > 0) next.size.noteNeed(next.firstBytes);
  }
}
