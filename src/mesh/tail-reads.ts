import type { Address, Ask } from '../actors/runtime/address.js';
import { PARK_MS } from '../actors/topics/feed/puller.js';
import type { PartitionProtocol, TailPage } from '../actors/topics/protocol.js';
import { entryOf } from '../model/collections.js';
import type { FilterExpression } from '../model/filter/index.js';

export interface TailEvent {
  readonly bookmark: string;
  readonly json: Uint8Array;
}

export interface SharedPage extends TailPage {
  /** The events with their bookmarks, which depend on where a tail is in the other partitions. */
  readonly byPosition: Map<string, readonly TailEvent[]>;
}

/** Lets the tails of this node that want the same page wait for one read of it. */
export class TailReads {
  readonly #node: { readonly ask: Ask };
  readonly #underWay = new Map<string, Promise<SharedPage>>();

  constructor(node: { readonly ask: Ask }) {
    this.#node = node;
  }

  readerOf(
    partition: Address<PartitionProtocol>,
    filters: readonly FilterExpression[],
  ): (offset: number) => Promise<SharedPage> {
    const selection = JSON.stringify([partition, filters]);
    return (offset) => {
      const key = `${selection}${offset}`;
      return entryOf(this.#underWay, key, () =>
        this.#node
          .ask(partition, 'tail', { offset, filters, waitMs: PARK_MS }, PARK_MS)
          .then((page) => ({ ...page, byPosition: new Map() }))
          .finally(() => this.#underWay.delete(key)),
      );
    };
  }
}
