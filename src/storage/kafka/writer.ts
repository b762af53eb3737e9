import { crc32 } from 'node:zlib';
import {
  addPartitionsToTxnV3,
  type Connection,
  endTxnV3,
  initProducerIdV4,
  NumericMap,
} from '@platformatic/kafka';
import type { BrokerPlace, BrokerReceipt, NewRecord } from '../ports/index.js';
import type { KafkaCluster } from './cluster.js';
import { batchesOf, produce } from './produce.js';

/** A transaction that a crash leaves open hides later records from all readers for this long. */
const TRANSACTION_TIMEOUT_MS = 15_000;
const WRITE_POOLS = 8;
const SEQUENCES = 2 ** 31;

interface ProducerIdentity {
  readonly transactionalId: string;
  readonly producerId: bigint;
  readonly producerEpoch: number;
}

/**
 * The producer of one partition. Each append is a transaction under the partition's own id, so the
 * next writer of that id shuts this one out, and aborts whatever it has left unfinished.
 */
export class PartitionWriter {
  /** After this writer's last record. That transaction's commit takes up one more offset. */
  lastEnd: number | undefined;
  readonly #cluster: KafkaCluster;
  readonly #place: BrokerPlace;
  readonly #recordBytesMax: number;
  readonly #identity: ProducerIdentity;
  #sequence = 0;

  private constructor(
    cluster: KafkaCluster,
    place: BrokerPlace,
    recordBytesMax: number,
    identity: ProducerIdentity,
  ) {
    this.#cluster = cluster;
    this.#place = place;
    this.#recordBytesMax = recordBytesMax;
    this.#identity = identity;
  }

  static async claim(
    cluster: KafkaCluster,
    place: BrokerPlace,
    transactionalId: string,
    recordBytesMax: number,
  ): Promise<PartitionWriter> {
    const { producerId, producerEpoch } = await cluster.withRetries('start a producer', async () =>
      cluster.to(
        poolOf(transactionalId),
        await cluster.coordinatorOf(transactionalId),
        (connection) =>
          initProducerIdV4.api.async(connection, transactionalId, TRANSACTION_TIMEOUT_MS, -1n, -1),
      ),
    );
    return new PartitionWriter(cluster, place, recordBytesMax, {
      transactionalId,
      producerId,
      producerEpoch,
    });
  }

  async append(records: readonly NewRecord[]): Promise<BrokerReceipt> {
    const { topic, partition } = this.#place;
    const { transactionalId, producerId, producerEpoch } = this.#identity;
    const transaction = {
      ...this.#identity,
      verifyOnly: false,
      topics: [{ name: topic.name, partitions: [partition] }],
    };
    await this.#toCoordinator('begin a write', (connection) =>
      addPartitionsToTxnV3.api.async(connection, [transaction]),
    );
    const offsets: number[] = [];
    for (const batch of batchesOf(records, this.#recordBytesMax)) {
      const base = await this.#produce(batch);
      batch.forEach((_, place) => offsets.push(base + place));
    }
    await this.#toCoordinator('commit a write', (connection) =>
      endTxnV3.api.async(connection, transactionalId, producerId, producerEpoch, true),
    );

    const [first = 0, last = 0] = [offsets[0], offsets.at(-1)];
    const from = this.lastEnd === first - 1 ? this.lastEnd : first;
    this.lastEnd = last + 1;
    return { offsets, aloneFrom: last - first + 1 === offsets.length ? from : null };
  }

  /** Kafka knows a repeat by its sequence number, and answers it as it did the first. */
  async #produce(records: readonly NewRecord[]): Promise<number> {
    const { topic, partition } = this.#place;
    const sequences = new NumericMap([[`${topic.name}:${partition}`, this.#sequence]]);
    const pool = poolOf(this.#identity.transactionalId);
    const base = await produce(this.#cluster, pool, this.#place, records, {
      ...this.#identity,
      sequences,
    });
    this.#sequence = (this.#sequence + records.length) % SEQUENCES;
    return base;
  }

  #toCoordinator(
    what: string,
    request: (connection: Connection) => Promise<unknown>,
  ): Promise<unknown> {
    const cluster = this.#cluster;
    const { transactionalId } = this.#identity;
    return cluster.withRetries(what, async () =>
      cluster.to(poolOf(transactionalId), await cluster.coordinatorOf(transactionalId), request),
    );
  }
}

function poolOf(transactionalId: string): string {
  return `write ${crc32(transactionalId) % WRITE_POOLS}`;
}
