import { type Deferred, deferred } from '../../lib/async.js';
import type { Send } from '../runtime/address.js';
import type { DurableMessage } from '../runtime/mail.js';

/** Senders whose letters travel together. A letter may hold a megabyte. */
const SENDERS_AT_ONCE = 64;

interface Parcel {
  readonly letters: readonly DurableMessage[];
  readonly sent: Deferred<unknown>;
}

/**
 * Takes letters straight to their targets. A target handles one message at a time, so those that
 * many actors send to it meanwhile go as one.
 */
export class PostOffice {
  readonly #send: Send;
  readonly #waiting = new Map<string, Parcel[]>();

  constructor(send: Send) {
    this.#send = send;
  }

  /** Resolves once the target has committed them. */
  post(target: string, letters: readonly DurableMessage[]): Promise<unknown> {
    const parcel = { letters, sent: deferred<unknown>() };
    const waiting = this.#waiting.get(target);
    if (waiting) waiting.push(parcel);
    else void this.#serve(target, [parcel]);
    return parcel.sent.promise;
  }

  async #serve(target: string, waiting: Parcel[]): Promise<void> {
    this.#waiting.set(target, waiting);
    while (waiting.length > 0) {
      const parcels = waiting.splice(0, SENDERS_AT_ONCE);
      const sending = this.#send(
        target,
        'mail',
        parcels.flatMap(({ letters }) => letters),
      );
      await Promise.all(parcels.map(({ sent }) => sending.then(sent.resolve, sent.reject)));
    }
    this.#waiting.delete(target);
  }
}
