import { Condition, ignore } from '../../../../lib/async.js';
import { systemClock } from '../../../../lib/clock.js';
import { sum } from '../../../../lib/collections.js';
import { type SourceBatch, type SourceContext, type SourceRecord, z } from '../../../index.js';
import { idOf, sourceRecordOf } from './record.js';
import type { BrokerSourceConfig } from './settings.js';
import type { ReadablePartition, ReadableTopic } from './topic.js';

/** How soon new partitions are found, and an idle source notices that its broker is down. */
const METADATA_MAX_AGE_MS = 3000;
const PAGE_BYTES = 256 * 1024;

const storedPosition = z.object({
  topic: z.string(),
  offsets: z.record(z.string(), z.int()),
  /** The time of the record before each offset, for a topic that has no id of its own. */
  times: z.record(z.string(), z.number().optional()).optional(),
});

interface PartitionCursor {
  readonly partition: ReadablePartition;
  /** The next to read. */
  offset: number;
  endOffset: number;
  isWatching: boolean;
}

/** Takes a page from each partition in turn, so that a long one starves no other. */
export async function* readTopic(
  topic: ReadableTopic,
  settings: BrokerSourceConfig,
  context: SourceContext,
): AsyncGenerator<SourceBatch> {
  const { signal, warn } = context;
  const grown = new Condition(systemClock);
  /** It keeps the offsets of partitions that are unavailable. */
  let position: z.output<typeof storedPosition> | undefined;
  let cursors: PartitionCursor[] = [];

  signal.addEventListener('abort', () => void topic.close());
  try {
    if (context.position !== undefined)
      position = storedPosition.parse(JSON.parse(context.position));
    let reported: string | undefined;
    while (!signal.aborted) {
      await refreshMetadata();
      const untilMs = systemClock.now() + METADATA_MAX_AGE_MS;
      const start = batchOf([]);
      if (start.position !== reported) yield start;
      do {
        for (const cursor of cursors) watch(cursor);
        const behind = cursors.filter(({ offset, endOffset }) => offset < endOffset);
        if (behind.length === 0) await grown.wait(untilMs, signal);
        for (const cursor of behind) yield batchOf(await read(cursor));
      } while (systemClock.now() < untilMs && !context.signal.aborted);
      reported = JSON.stringify(position);
    }
  } finally {
    await topic.close();
  }

  async function refreshMetadata(): Promise<void> {
    const { id, partitions } = await topic.describe();
    const startsAtEnd = !position && settings.from === 'latest';
    if (position && position.topic !== id)
      warn(`${topic.name} is another topic now, and is read from its beginning`);
    const known = position?.topic === id ? position.offsets : {};
    const times = topic.reusesIds ? (position?.times ?? {}) : undefined;
    position = { topic: id, offsets: known, times };
    const checked = new Set(cursors.map(({ partition }) => partition.name));
    cursors = await Promise.all(
      partitions.map(async (partition) => {
        const { firstOffset, endOffset } = await partition.extent();
        let offset = known[partition.name] ?? (startsAtEnd ? endOffset : firstOffset);
        if (offset > endOffset) {
          warn(
            `partition ${partition.name} now ends before ${offset}, and is read from its beginning`,
          );
          offset = firstOffset;
        } else if (
          !checked.has(partition.name) &&
          offset > firstOffset &&
          (await isReplaced(partition, offset))
        ) {
          warn(`partition ${partition.name} has other records now, and is read from its beginning`);
          offset = firstOffset;
        }
        return { partition, offset, endOffset, isWatching: false };
      }),
    );
  }

  async function isReplaced(partition: ReadablePartition, offset: number): Promise<boolean> {
    const timeMs = position?.times?.[partition.name];
    if (timeMs === undefined) return false;
    const [record] = (await partition.read(offset - 1, 1)).records;
    return record?.offset === offset - 1 && record.timeMs !== timeMs;
  }

  /** A watch that fails is not renewed. The next refresh meets the same fault, or starts another. */
  function watch(cursor: PartitionCursor): void {
    if (cursor.isWatching) return;
    cursor.isWatching = true;
    cursor.partition.watch(cursor.endOffset, METADATA_MAX_AGE_MS).then((endOffset) => {
      cursor.endOffset = Math.max(cursor.endOffset, endOffset);
      cursor.isWatching = false;
      grown.notify();
    }, ignore);
  }

  async function read(cursor: PartitionCursor): Promise<SourceRecord[]> {
    const { name } = topic;
    const { partition, offset } = cursor;
    const { records, nextOffset, firstOffset } = await partition.read(offset, PAGE_BYTES);
    cursor.offset = nextOffset === offset ? firstOffset : nextOffset;
    cursor.endOffset = Math.max(cursor.endOffset, cursor.offset);
    const times = position?.times;
    const last = records.at(-1);
    if (times) times[partition.name] = last?.offset === cursor.offset - 1 ? last.timeMs : undefined;
    if (nextOffset !== offset)
      return records.map((record) => sourceRecordOf(record, name, partition, settings.values));
    const fault = `the broker removed offsets ${offset} to ${firstOffset - 1} before they were read`;
    return [{ id: idOf(name, partition, offset), fault }];
  }

  function batchOf(records: SourceRecord[]): SourceBatch {
    const offsets = position?.offsets ?? {};
    for (const { partition, offset } of cursors) offsets[partition.name] = offset;
    const lag = sum(cursors, ({ offset, endOffset }) => endOffset - offset);
    return { records, position: JSON.stringify(position), lag };
  }
}
