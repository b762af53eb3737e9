import { MeshError } from '../../../model/errors.js';
import type { Append } from '../protocol.js';

type Chain = NonNullable<Append['chain']>;

/** Connections that are remembered. Forgetting one can only make a publish fail and be retried. */
const CHAINS_MAX = 4096;

/** Refuses a publish whose forerunner on the same connection did not get here. */
export class PublishChains {
  /** The connection that has been quiet for longest comes first. */
  #lastSerials = new Map<string, number>();

  check({ id, after }: Chain): void {
    if (after !== null && this.#lastSerials.get(id) !== after) {
      throw new MeshError(
        'EARLIER_PUBLISH_FAILED',
        'an earlier publish on this connection failed; send that one again, then this one',
      );
    }
  }

  /** Notes a publish that was taken. */
  follow(chain: Chain): void {
    const { id, serial } = chain;
    this.check(chain);
    this.#lastSerials.delete(id);
    this.#lastSerials.set(id, serial);
    if (this.#lastSerials.size > CHAINS_MAX) {
      this.#lastSerials = new Map([...this.#lastSerials].slice(CHAINS_MAX / 2));
    }
  }
}
