import { type Address, shardAddress, shardOf, SHARDS } from '../actors/runtime/address.js';
import type { ChangePosition } from '../actors/runtime/change-log.js';
import {
  PARTITIONS_ASKED_AT_ONCE,
  partitionAddresses,
  type PartitionProtocol,
} from '../actors/topics/protocol.js';
import { Serial } from '../lib/async.js';
import { entryOf } from '../lib/collections.js';
import { mapConcurrently } from '../lib/concurrency.js';
import type { Topic } from '../model/topic.js';
import type { DeliveryDependencies } from './dependencies.js';

/** Cursors' reports that are kept for one shard, at about 300 bytes each. The rest are asked for. */
const KEPT_REPORTS_MAX = 1024;

type Stats = ReturnType<PartitionProtocol['stats']>;

interface KeptStats {
  readonly stats: Promise<Stats>;
  /** The number of the topic's subscriptions at the time. */
  readonly size: number;
}

/** The stats of one shard's partitions, each kept until that partition has had another turn. */
class ShardStats {
  readonly #shard: number;
  readonly #node: DeliveryDependencies['node'];
  readonly #kept = new Map<string, KeptStats>();
  readonly #oneAtATime = new Serial();
  #since: ChangePosition | null = null;
  #size = 0;

  constructor(shard: number, node: DeliveryDependencies['node']) {
    this.#shard = shard;
    this.#node = node;
  }

  dropOutdated(): Promise<void> {
    return this.#oneAtATime.run(async () => {
      const query = { since: this.#since, waitMs: 0 };
      const { position, actors } = await this.#node.ask(shardAddress(this.#shard), 'turns', query);
      this.#since = position;
      for (const [actor] of actors ?? this.#kept) this.#drop(actor);
    });
  }

  /** A partition hears of a new subscription without a message, so `subscriptions` names them all. */
  async of(address: Address<PartitionProtocol>, subscriptions: readonly string[]): Promise<Stats> {
    const kept = await this.#kept.get(address)?.stats.catch(() => undefined);
    const reported = new Set(kept?.map(([incarnation]) => incarnation));
    if (kept && subscriptions.every((incarnation) => reported.has(incarnation))) return kept;
    this.#drop(address);
    const stats = this.#node.ask(address, 'stats', null);
    const size = Math.max(1, subscriptions.length);
    if (this.#size + size <= KEPT_REPORTS_MAX) {
      this.#kept.set(address, { stats, size });
      this.#size += size;
    }
    return stats;
  }

  #drop(address: string): void {
    this.#size -= this.#kept.get(address)?.size ?? 0;
    this.#kept.delete(address);
  }
}

/** Collects partitions' stats. Of many partitions it asks, and so starts, only those that changed. */
export class PartitionStats {
  readonly #deps: DeliveryDependencies;
  readonly #shards = new Map<number, ShardStats>();

  constructor(deps: DeliveryDependencies) {
    this.#deps = deps;
  }

  /** One result for each partition of these topics. */
  async of(topics: readonly Topic[]): Promise<{ topic: Topic; stats: Stats }[]> {
    const { catalog, node } = this.#deps;
    const shardAt = (address: string) => {
      const shard = shardOf(address);
      return entryOf(this.#shards, shard, () => new ShardStats(shard, node));
    };
    // Others append to a broker's topic, without a turn.
    const own = topics.filter(({ inBroker }) => !inBroker).flatMap(partitionAddresses);
    const isWorthKeeping = own.length > SHARDS;
    if (isWorthKeeping)
      await Promise.all(Array.from(new Set(own.map(shardAt)), (shard) => shard.dropOutdated()));

    const partitions = topics.flatMap((topic) => {
      const subscriptions =
        isWorthKeeping && !topic.inBroker
          ? catalog.subscriptionsTo(topic.tenant, topic.name).map(({ incarnation }) => incarnation)
          : undefined;
      return partitionAddresses(topic).map((address) => ({ topic, address, subscriptions }));
    });
    return mapConcurrently(partitions, PARTITIONS_ASKED_AT_ONCE, async (partition) => {
      const { topic, address, subscriptions } = partition;
      const stats = subscriptions
        ? await shardAt(address).of(address, subscriptions)
        : await node.ask(address, 'stats', null);
      return { topic, stats };
    });
  }
}
