import assert from 'node:assert';
import { entryOf } from '../../../../lib/collections.js';
import { structuredHeaders } from '../../../../model/event/kafka-binding.js';
import { sizeOf } from '../../../../storage/ports/broker-record.js';
import type { NewRecord } from '../../../../storage/ports/index.js';
import type { BatchSink, Refusal } from '../../../index.js';
import type { WritablePartition, WritableTopic } from './topic.js';

/** How long the partitions and their limits are trusted. */
const METADATA_MAX_AGE_MS = 30_000;

export async function writeTopic(topic: WritableTopic, signal: AbortSignal): Promise<BatchSink> {
  signal.addEventListener('abort', () => void topic.close());
  let partitions = await topic.describe().catch(async (error: unknown) => {
    await topic.close();
    throw error;
  });
  let describedAtMs = performance.now();
  /** Events without a key go to one partition a batch. */
  let batchCount = 0;

  return {
    async writeBatch(entries) {
      if (performance.now() - describedAtMs > METADATA_MAX_AGE_MS) {
        partitions = await topic.describe();
        describedAtMs = performance.now();
      }
      batchCount++;
      const timeMs = Date.now();
      const byPartition = new Map<WritablePartition, NewRecord[]>();
      const refusals: Refusal[] = [];
      for (const [index, entry] of entries.entries()) {
        const key = entry.key ? Buffer.from(entry.key) : null;
        const record = {
          timeMs,
          key,
          value: Buffer.from(entry.text),
          headers: structuredHeaders(entry.trace),
        };
        const partition = partitions[(key ? topic.hash(key) : batchCount) % partitions.length];
        assert(partition);
        const reason = refusalOf(record, partition);
        if (reason) refusals.push({ index, reason });
        else entryOf(byPartition, partition, () => []).push(record);
      }
      await Promise.all(
        Array.from(byPartition, ([partition, records]) => partition.append(records)),
      );
      return refusals;
    },
    close: () => topic.close(),
  };
}

function refusalOf(record: NewRecord, { recordBytesMax, needsKeys }: WritablePartition) {
  if (needsKeys && !record.key) return 'the topic is compacted, so an event needs a partitionkey';
  const size = sizeOf(record);
  return size > recordBytesMax
    ? `the record has ${size} bytes, and the topic takes at most ${recordBytesMax}`
    : undefined;
}
