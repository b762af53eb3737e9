import { type CreateRecordsBatchOptions, type MessageRecord, produceV9 } from '@platformatic/kafka';
import { groupWithin } from '../../lib/collections.js';
import { asBuffer } from '../../lib/json/text.js';
import { sizeOf } from '../ports/broker-record.js';
import type { BrokerPlace, NewRecord } from '../ports/index.js';
import { type KafkaCluster, REQUEST_TIMEOUT_MS } from './cluster.js';

const ALL_REPLICAS = -1;
const BATCH_BYTES_MAX = 1024 * 1024;
/** What a record takes in a batch besides its key, value and headers. */
const RECORD_OVERHEAD_BYTES = 32;

/** A topic's limit holds for a whole batch. */
export function batchesOf(records: readonly NewRecord[], recordBytesMax: number): NewRecord[][] {
  const bytesOf = (record: NewRecord) => sizeOf(record) + RECORD_OVERHEAD_BYTES;
  return groupWithin(records, Math.min(BATCH_BYTES_MAX, recordBytesMax), bytesOf);
}

/** Resolves to the batch's first offset. Without a `producer`, a retry may store it twice. */
export async function produce(
  cluster: KafkaCluster,
  pool: string,
  place: BrokerPlace,
  batch: readonly NewRecord[],
  producer: Partial<CreateRecordsBatchOptions> = {},
): Promise<number> {
  const { topic, partition } = place;
  const messages = batch.map(({ timeMs, key, value, headers }) => ({
    topic: topic.name,
    partition,
    timestamp: BigInt(timeMs),
    key: key && asBuffer(key),
    value: value && asBuffer(value),
    headers: new Map(headers.map(([name, bytes]) => [Buffer.from(name), bytes && asBuffer(bytes)])),
  })) as MessageRecord[];
  const answer = await cluster.withRetries(`write to ${topic.name}`, async () =>
    cluster.to(pool, await cluster.leaderOf(place), (connection) =>
      produceV9.api.async(connection, ALL_REPLICAS, REQUEST_TIMEOUT_MS, messages, producer),
    ),
  );
  return Number(
    (answer as produceV9.ProduceResponse).responses[0]?.partitionResponses[0]?.baseOffset,
  );
}
