import type { Append } from '../actors/topics/protocol.js';
import { Serial } from '../model/async.js';
import { MeshError } from '../model/errors.js';

/**
 * The publishes of one connection. They may overlap and still keep their order, because each
 * names the one ahead of it, and a partition refuses a publish whose forerunner it did not take.
 */
export class PublishSession {
  readonly #id: string;
  readonly #admission = new Serial();
  /** For each actor, the serial of the last publish to it, while that is unconfirmed. */
  #unconfirmed = new Map<string, number>();
  #serial = 0;
  /** Rises with `resume`, after which what happens to earlier publishes no longer matters. */
  #era = 0;
  #hasFailed = false;
  readonly #stopsOnFailure: boolean;

  /**
   * `stopsOnFailure` also covers publishes that the client has sent, but we have not yet read,
   * when one fails: all are refused until the client says that it knows.
   */
  constructor(id: string, stopsOnFailure: boolean) {
    this.#id = id;
    this.#stopsOnFailure = stopsOnFailure;
  }

  /** Lets publishes find their topic, which takes varying time, strictly one after another. */
  admit<T>(start: () => Promise<T>): Promise<T> {
    return this.#admission.run(async () => {
      if (this.#hasFailed) {
        throw new MeshError(
          'EARLIER_PUBLISH_FAILED',
          'an earlier publish on this connection failed; send the unconfirmed ones again, the first with resume',
        );
      }
      return start().catch((error: unknown) => {
        this.#hasFailed = this.#stopsOnFailure;
        throw error;
      });
    });
  }

  async send<T>(address: string, append: (chain: Append['chain']) => Promise<T>): Promise<T> {
    const era = this.#era;
    const unconfirmed = this.#unconfirmed;
    const serial = ++this.#serial;
    const after = unconfirmed.get(address) ?? null;
    unconfirmed.set(address, serial);
    try {
      return await append({ id: `${this.#id}/${era}`, serial, after });
    } catch (error) {
      if (era === this.#era) this.#hasFailed = this.#stopsOnFailure;
      throw error;
    } finally {
      if (unconfirmed.get(address) === serial) unconfirmed.delete(address);
    }
  }

  resume(): void {
    void this.#admission.run(() => {
      this.#era += 1;
      this.#unconfirmed = new Map();
      this.#hasFailed = false;
    });
  }
}
