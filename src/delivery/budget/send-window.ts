import { type Deferred, deferred, unlessAborted } from '../../lib/async.js';
import type { ReadPlan } from './read-size.js';
import {
  type Claimant,
  type Reservation,
  type SendBudget,
  UNRESERVED_BYTES,
} from './send-budget.js';

/** What is read for one consumer at once, from however many partitions. A larger event goes alone. */
const WINDOW_BYTES = 4 * 1024 * 1024;
/** More than a window and the system's buffers at both ends of a connection hold together. */
const PROOF_OF_READING_BYTES = 16 * 1024 * 1024;

/** One consumer's part in the budget. */
export class SendWindow {
  readonly #budget: SendBudget;
  readonly #claimant: Claimant;
  #optionalBytes = 0;
  #reservedBytes = 0;
  /** The sum of all its reservations that were not optional. */
  #grantedBytes = 0;
  #hasSettled = false;
  #isWaiting = false;
  #released: Deferred<void> | undefined;

  constructor(budget: SendBudget, isLowPriority?: () => boolean) {
    this.#budget = budget;
    this.#claimant = {
      isLowPriority,
      claimClass: () => {
        if (this.#hasSettled || this.#grantedBytes > PROOF_OF_READING_BYTES) return 'reading';
        return this.#grantedBytes === 0 ? 'new' : 'unproven';
      },
      count: (bytes, isOptional) => {
        if (isOptional) return void (this.#optionalBytes += bytes);
        this.#reservedBytes += bytes;
        if (bytes < 0) this.#announce();
        else this.#grantedBytes += bytes;
      },
    };
  }

  /** Nothing is reserved or asked for, except what could be done without. */
  get isEmpty(): boolean {
    return this.#reservedBytes === 0 && !this.#isWaiting;
  }

  get isWaiting(): boolean {
    return this.#isWaiting;
  }

  /** The consumer has settled a delivery, so it reads. */
  noteSettled(): void {
    this.#hasSettled = true;
  }

  /** Resolves at the next release. There is one to come unless the window `isEmpty`. */
  released(): Promise<void> {
    return (this.#released ??= deferred()).promise;
  }

  /** Undefined if what the read needs is not to be had at once. */
  tryReserve({ needed, wanted }: ReadPlan): Reservation | undefined {
    const room = WINDOW_BYTES - this.#reservedBytes;
    if (needed <= UNRESERVED_BYTES) {
      const bytes = Math.min(wanted, room - this.#optionalBytes);
      return this.#budget.reserveOptional(bytes, this.#claimant);
    }
    if (this.#isWaiting || !this.#fits(needed)) return undefined;
    return (
      this.#budget.tryReserve(Math.max(needed, Math.min(wanted, room)), this.#claimant) ??
      this.#budget.tryReserve(needed, this.#claimant)
    );
  }

  /** Waits for room, one call at a time. Resolves to undefined if the signal aborts first. */
  async reserve(bytes: number, signal: AbortSignal): Promise<Reservation | undefined> {
    this.#isWaiting = true;
    while (!this.#fits(bytes) && !signal.aborted) await unlessAborted(this.released(), signal);
    const reservation = await this.#budget.reserve(bytes, signal, this.#claimant);
    this.#isWaiting = false;
    if (!reservation) this.#announce();
    return reservation;
  }

  /** What the events of a read may come to once they are decoded. */
  maxDecodedBytes({ bytes }: Reservation): number {
    return Math.max(bytes, this.#budget.hasRoom ? WINDOW_BYTES : UNRESERVED_BYTES);
  }

  keep(bytes: number): Reservation {
    return this.#budget.keep(bytes, this.#claimant);
  }

  #fits(bytes: number): boolean {
    return this.#reservedBytes === 0 || this.#reservedBytes + bytes <= WINDOW_BYTES;
  }

  #announce(): void {
    this.#released?.resolve();
    this.#released = undefined;
  }
}
