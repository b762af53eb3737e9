import { type Address, type Ask, parseAddress } from '../actors/runtime/address.js';
import type { PartitionProtocol, TailPage } from '../actors/topics/protocol.js';
import { entryOf } from '../lib/collections.js';
import { fromErrorBody } from '../model/errors.js';
import type { FilterExpression } from '../model/filter/index.js';
import type { Decode } from '../model/framing.js';
import { PARK_MS } from './puller.js';

export interface TailEvent {
  readonly bookmark: string;
  readonly json: Uint8Array;
}

export interface SharedPage extends TailPage {
  /** Events before `nextOffset` that are left out, since they cannot be decoded. */
  readonly undecodable?: number;
  /** The events with their bookmarks, which depend on where a tail is in the other partitions. */
  readonly byPosition: Map<string, readonly TailEvent[]>;
}

/** Lets the tails of this node that want the same page wait for one read of it. */
export class TailReads {
  readonly #node: { readonly ask: Ask };
  readonly #decode: Decode;
  readonly #underWay = new Map<string, Promise<SharedPage>>();

  constructor(node: { readonly ask: Ask }, decode: Decode) {
    this.#node = node;
    this.#decode = decode;
  }

  readerOf(
    partition: Address<PartitionProtocol>,
    filters: readonly FilterExpression[],
    decodes: boolean,
  ): (offset: number) => Promise<SharedPage> {
    const selection = JSON.stringify([partition, filters, decodes]);
    return (offset) => {
      const key = `${selection}${offset}`;
      return entryOf(this.#underWay, key, () =>
        this.#node
          .ask(partition, 'tail', { offset, filters, waitMs: PARK_MS }, PARK_MS)
          .then((page) => (decodes ? this.#decoded(parseAddress(partition).tenant, page) : page))
          .then((page) => ({ ...page, byPosition: new Map() }))
          .finally(() => this.#underWay.delete(key)),
      );
    };
  }

  /** The page ends before the first event that cannot be decoded just now. */
  async #decoded(tenant: string, page: TailPage): Promise<Omit<SharedPage, 'byPosition'>> {
    const { framing } = page;
    if (!framing || page.events.length === 0) return page;
    const texts = page.events.map(({ json }) => json);
    const { outcomes, obstacle } = await this.#decode({ tenant, framing, events: texts });
    if (obstacle && outcomes.length === 0) throw fromErrorBody(obstacle);
    const events = page.events.flatMap(({ offset }, index) => {
      const json = outcomes[index];
      return json instanceof Uint8Array ? { offset, json } : [];
    });
    const nextOffset = page.events[outcomes.length]?.offset ?? page.nextOffset;
    return { events, nextOffset, gap: page.gap, undecodable: outcomes.length - events.length };
  }
}
