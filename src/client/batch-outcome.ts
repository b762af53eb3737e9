import { deferred } from '../lib/async.js';
import { MeshError } from '../model/errors.js';
import type { AnyReceipt, PublishListener } from './receipts.js';

/** Collects the outcomes of a batch's events, without a promise for each. */
export class BatchOutcome implements PublishListener {
  readonly #settled = deferred<AnyReceipt[]>();
  readonly #receipts: AnyReceipt[];
  #open: number;
  #first: { index: number; cause: MeshError } | undefined;

  constructor(events: number) {
    this.#receipts = new Array<AnyReceipt>(events);
    this.#open = events;
    this.#settleIfDone();
  }

  /** Settles once all have, and rejects with the first failure among them. */
  get receipts(): Promise<AnyReceipt[]> {
    return this.#settled.promise;
  }

  confirm(index: number, receipt: AnyReceipt): void {
    this.#receipts[index] = receipt;
    this.#open -= 1;
    this.#settleIfDone();
  }

  fail(index: number, cause: MeshError): void {
    if (index < (this.#first?.index ?? Infinity)) this.#first = { index, cause };
    this.#open -= 1;
    this.#settleIfDone();
  }

  #settleIfDone(): void {
    if (this.#open > 0) return;
    if (!this.#first) return this.#settled.resolve(this.#receipts);
    const { index, cause } = this.#first;
    const message = `${cause.message} (event at index ${index})`;
    this.#settled.reject(new MeshError(cause.code, message, this.#first));
  }
}
