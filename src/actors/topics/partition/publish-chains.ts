import { MeshError } from '../../../model/errors.js';
import type { Append } from '../protocol.js';

/** Connections that are remembered. Forgetting one can only make a publish fail and be retried. */
const CHAINS_MAX = 4096;

/** Refuses a publish whose forerunner on the same connection did not get here. */
export class PublishChains {
  readonly #lastSerials = new Map<string, number>();

  follow({ id, serial, after }: NonNullable<Append['chain']>): void {
    if (after !== null && this.#lastSerials.get(id) !== after) {
      throw new MeshError(
        'EARLIER_PUBLISH_FAILED',
        'an earlier publish on this connection failed; send that one again, then this one',
      );
    }
    if (this.#lastSerials.size >= CHAINS_MAX) this.#lastSerials.clear();
    this.#lastSerials.set(id, serial);
  }
}
