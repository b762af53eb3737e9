import { fetchV12, IS_CONTROL, IS_TRANSACTIONAL, type RecordsBatch } from '@platformatic/kafka';
import type { BrokerPage, BrokerPlace, BrokerRecord } from '../ports/index.js';
import type { KafkaCluster } from './cluster.js';
import { EARLIEST, offsetAt, READ_COMMITTED } from './offsets.js';
import { ignoreRefusal, retriable } from './refusals.js';
import { limitsOf } from './topics.js';

/** A commit is confirmed a moment before its records can be read. */
const COMMIT_WAIT_MS = 200;
const NO_SESSION = [0, -1] as const;
const LOG_APPEND_TIME = 1 << 3;

export function read(
  cluster: KafkaCluster,
  place: BrokerPlace,
  offset: number,
  maxBytes: number,
): Promise<BrokerPage> {
  const { topic, partition } = place;
  const from = {
    partition,
    currentLeaderEpoch: -1,
    lastFetchedEpoch: -1,
    fetchOffset: BigInt(offset),
    partitionMaxBytes: maxBytes,
  };
  // This version still names topics, in the field that later ones use for an id.
  const topics = [{ topicId: topic.name, partitions: [from] }];

  return cluster.withRetries(`read ${topic.name}`, async () => {
    const answer = await cluster
      .to(`read ${partition % 4}`, await cluster.leaderOf(place), (connection) =>
        fetchV12.api.async(
          connection,
          COMMIT_WAIT_MS,
          1,
          maxBytes,
          READ_COMMITTED,
          ...NO_SESSION,
          topics,
          [],
          '',
        ),
      )
      .catch(ignoreRefusal('OFFSET_OUT_OF_RANGE'));
    if (!answer) {
      const firstOffset = (await offsetAt(cluster, place, EARLIEST)).offset;
      if (firstOffset <= offset) throw retriable('OFFSET_OUT_OF_RANGE');
      return { records: [], nextOffset: offset, firstOffset };
    }
    const found = answer.responses[0]?.partitions[0];
    if (!found) throw retriable('the read was throttled');
    const batches = found.records ?? [];
    const last = batches.at(-1);
    const nextOffset = last ? endOf(last) : Number(found.lastStableOffset);
    if (nextOffset <= offset) throw retriable('a transaction is still open');
    // No batch at all: compaction has removed everything up to the end, or remote storage is slow.
    if (!last && !(await limitsOf(cluster, topic)).needsKeys) throw retriable('it sent no records');
    const records = committed(batches, found.abortedTransactions).flatMap(recordsOf);
    return {
      records: records.filter((record) => record.offset >= offset),
      nextOffset,
      firstOffset: Number(found.logStartOffset),
    };
  });
}

const endOf = ({ firstOffset, lastOffsetDelta }: RecordsBatch) =>
  Number(firstOffset) + lastOffsetDelta + 1;

/** Kafka sends aborted records too, and says where each such transaction begins. Its marker ends it. */
function committed(
  batches: readonly RecordsBatch[],
  aborted: readonly { producerId: bigint; firstOffset: bigint }[],
): RecordsBatch[] {
  const ahead = aborted.toSorted((a, b) => Number(b.firstOffset - a.firstOffset));
  const aborting = new Set<bigint>();
  return batches.filter((batch) => {
    const { attributes, producerId } = batch;
    for (let next = ahead.at(-1); next && next.firstOffset < endOf(batch); next = ahead.at(-1)) {
      aborting.add(next.producerId);
      ahead.pop();
    }
    if (attributes & IS_CONTROL) aborting.delete(producerId);
    return (
      !(attributes & IS_CONTROL) && !(attributes & IS_TRANSACTIONAL && aborting.has(producerId))
    );
  });
}

function recordsOf(batch: RecordsBatch): BrokerRecord[] {
  const { firstOffset, firstTimestamp, maxTimestamp, attributes, records } = batch;
  return records.map(({ offsetDelta, timestampDelta, key, value, headers }) => ({
    offset: Number(firstOffset) + offsetDelta,
    timeMs: Number(attributes & LOG_APPEND_TIME ? maxTimestamp : firstTimestamp + timestampDelta),
    key,
    value,
    headers: headers.map(([name, bytes]) => [name?.toString() ?? '', bytes] as const),
  }));
}
