import { ignore } from '../../../lib/async.js';
import { updateMeta } from '../../../storage/ports/meta-update.js';
import type { ActorContext } from '../../runtime/actor.js';
import { memberFormat, memberKey, type SubscriptionMember } from '../definitions.js';

type Stored = SubscriptionMember | undefined;

/**
 * A subscription's members in the meta store. The changes of different members run side by side,
 * so that a crowd that joins or leaves at once does not wait for one write after another.
 */
export class Members {
  readonly #context: ActorContext;
  /** The last change of each member that has one in this turn. */
  readonly #changes = new Map<string, Promise<void>>();

  constructor(context: ActorContext) {
    this.#context = context;
  }

  /** Resolves to what was stored before. */
  change(clientId: string, decide: (stored: Stored) => Stored): Promise<Stored> {
    const { tenant, id, storage } = this.#context;
    const write = async () => {
      let before: Stored;
      const key = memberKey(tenant, id, clientId);
      await updateMeta(storage.meta, key, memberFormat, (stored) => decide((before = stored)));
      return before;
    };
    const changing = this.#changes.get(clientId)?.then(write) ?? write();
    this.#changes.set(clientId, changing.then(ignore, ignore));
    return changing;
  }

  /** Resolves when every change has been written, or has failed. */
  async settled(): Promise<void> {
    await Promise.all(this.#changes.values());
    this.#changes.clear();
  }

  /** Also those that an earlier incarnation left behind. */
  async removeAll(): Promise<void> {
    const { tenant, id, storage } = this.#context;
    await this.settled();
    const entries = await storage.meta.list(memberKey(tenant, id, ''));
    await Promise.all(
      entries.map(({ key }) => updateMeta(storage.meta, key, memberFormat, () => undefined)),
    );
  }
}
