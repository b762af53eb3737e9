import { setTimeout as sleep } from 'node:timers/promises';
import { type Broker as Address, listOffsetsV7 } from '@platformatic/kafka';
import { type Deferred, deferred } from '../../lib/async.js';
import { entryOf, groupBy } from '../../lib/collections.js';
import type { BrokerPlace } from '../ports/index.js';
import type { KafkaCluster } from './cluster.js';
import { retriable } from './refusals.js';

export const READ_COMMITTED = 1;
export const READ_UNCOMMITTED = 0;
export const LATEST = -1;
export const EARLIEST = -2;
const A_CLIENT = -1;
/** How often the watched partitions are asked about: just after one has grown, and at rest. */
const POLL_MS = 20;
const POLL_MS_MAX = 200;

async function listOffsets(
  cluster: KafkaCluster,
  leader: Address,
  places: readonly BrokerPlace[],
  timeMs: number,
  isolation = READ_COMMITTED,
) {
  const topics = Array.from(
    groupBy(places, ({ topic }) => topic.name),
    ([name, own]) => ({
      name,
      partitions: Array.from(new Set(own.map(({ partition }) => partition)), (partitionIndex) => ({
        partitionIndex,
        currentLeaderEpoch: -1,
        timestamp: BigInt(timeMs),
      })),
    }),
  );
  return cluster.to('offsets', leader, (connection) =>
    listOffsetsV7.api.async(connection, A_CLIENT, isolation, topics),
  );
}

/** The offset is -1 if no record is that late. */
export async function offsetAt(
  cluster: KafkaCluster,
  place: BrokerPlace,
  timeMs: number,
  isolation?: number,
) {
  const leader = await cluster.leaderOf(place);
  const { topics } = await listOffsets(cluster, leader, [place], timeMs, isolation);
  const found = topics[0]?.partitions[0];
  if (!found) throw retriable('it named no offset');
  return { offset: Number(found.offset), timeMs: Number(found.timestamp) };
}

/** The end of a partition for its readers, given the end that Kafka reports. */
type VisibleEnd = (place: BrokerPlace, endOffset: number) => number;

interface OffsetWatch {
  readonly place: BrokerPlace;
  readonly endOffset: number;
  readonly untilMs: number;
  readonly grown: Deferred<number>;
}

/**
 * Finds out when other producers have written. It asks each broker about all its partitions at
 * once, since a fetch that waits would take a connection for each and bring records twice.
 */
export class OffsetWatcher {
  readonly #cluster: KafkaCluster;
  readonly #visibleEnd: VisibleEnd;
  readonly #watches = new Set<OffsetWatch>();
  #pollMs = POLL_MS;
  #isPolling = false;

  constructor(cluster: KafkaCluster, visibleEnd: VisibleEnd) {
    this.#cluster = cluster;
    this.#visibleEnd = visibleEnd;
  }

  watch(place: BrokerPlace, endOffset: number, waitMs: number): Promise<number> {
    const grown = deferred<number>();
    this.#watches.add({ place, endOffset, untilMs: performance.now() + waitMs, grown });
    if (!this.#isPolling) void this.#poll();
    return grown.promise;
  }

  close(): void {
    for (const watch of this.#watches) this.#answer(watch, watch.endOffset);
  }

  async #poll(): Promise<void> {
    this.#isPolling = true;
    while (this.#watches.size > 0) {
      await sleep(this.#pollMs);
      this.#pollMs = Math.min(POLL_MS_MAX, this.#pollMs * 1.2);
      await this.#look();
      for (const watch of this.#watches)
        if (performance.now() >= watch.untilMs) this.#answer(watch, watch.endOffset);
    }
    this.#isPolling = false;
  }

  /** A partition that cannot be asked about has not grown, as far as anybody can read. */
  async #look(): Promise<void> {
    const byLeader = new Map<string, [leader: Address, watches: OffsetWatch[]]>();
    const finding = Array.from(this.#watches, async (watch) => {
      const leader = await this.#cluster.leaderOf(watch.place);
      const [, watches] = entryOf(byLeader, `${leader.host}:${leader.port}`, () => [leader, []]);
      watches.push(watch);
    });
    await Promise.allSettled(finding);
    await Promise.allSettled(Array.from(byLeader.values(), (group) => this.#ask(...group)));
  }

  async #ask(leader: Address, watches: readonly OffsetWatch[]): Promise<void> {
    const places = watches.map(({ place }) => place);
    const { topics } = await listOffsets(this.#cluster, leader, places, LATEST).catch(
      (error: unknown) => {
        this.#cluster.forget();
        return (
          (error as { response?: listOffsetsV7.ListOffsetsResponse }).response ?? { topics: [] }
        );
      },
    );
    const ends = new Map(
      topics.flatMap(({ name, partitions }) =>
        partitions.map(
          ({ partitionIndex, offset }) => [`${partitionIndex} ${name}`, Number(offset)] as const,
        ),
      ),
    );
    for (const watch of watches) {
      const { place } = watch;
      const end = this.#visibleEnd(place, ends.get(`${place.partition} ${place.topic.name}`) ?? -1);
      if (end <= watch.endOffset) continue;
      this.#pollMs = POLL_MS;
      this.#answer(watch, end);
    }
  }

  #answer(watch: OffsetWatch, endOffset: number): void {
    this.#watches.delete(watch);
    watch.grown.resolve(endOffset);
  }
}
