import { Condition, ignore } from '../../../../lib/async.js';
import { systemClock } from '../../../../lib/clock.js';
import { sum } from '../../../../lib/collections.js';
import { type SourceBatch, type SourceContext, type SourceRecord, z } from '../../../index.js';
import { idOf, sourceRecordOf } from './record.js';
import type { BrokerSourceConfig } from './settings.js';
import type { ReadablePartition, ReadableTopic } from './topic.js';

/** How soon new partitions are found, and an idle source notices that its broker is away. */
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

export async function* readTopic(
  topic: ReadableTopic,
  settings: BrokerSourceConfig,
  context: SourceContext,
): AsyncGenerator<SourceBatch> {
  context.signal.addEventListener('abort', () => void topic.close());
  try {
    yield* new TopicReader(topic, settings, context).batches();
  } finally {
    await topic.close();
  }
}

/** Takes a page from each partition in turn, so that a long one starves no other. */
class TopicReader {
  readonly #topic: ReadableTopic;
  readonly #settings: BrokerSourceConfig;
  readonly #context: SourceContext;
  readonly #grown = new Condition(systemClock);
  /** It keeps the offsets of partitions that are away. */
  #position: z.output<typeof storedPosition> | undefined;
  #cursors: PartitionCursor[] = [];

  constructor(topic: ReadableTopic, settings: BrokerSourceConfig, context: SourceContext) {
    this.#topic = topic;
    this.#settings = settings;
    this.#context = context;
    if (context.position !== undefined)
      this.#position = storedPosition.parse(JSON.parse(context.position));
  }

  async *batches(): AsyncGenerator<SourceBatch> {
    const { signal } = this.#context;
    let reported: string | undefined;
    while (!signal.aborted) {
      await this.#refreshMetadata();
      const untilMs = systemClock.now() + METADATA_MAX_AGE_MS;
      const start = this.#batchOf([]);
      if (start.position !== reported) yield start;
      do {
        for (const cursor of this.#cursors) this.#watch(cursor);
        const behind = this.#cursors.filter(({ offset, endOffset }) => offset < endOffset);
        if (behind.length === 0) await this.#grown.wait(untilMs, signal);
        for (const cursor of behind) yield this.#batchOf(await this.#read(cursor));
      } while (systemClock.now() < untilMs && !this.#context.signal.aborted);
      reported = JSON.stringify(this.#position);
    }
  }

  async #refreshMetadata(): Promise<void> {
    const { id, partitions } = await this.#topic.describe();
    const { warn } = this.#context;
    const startsAtEnd = !this.#position && this.#settings.from === 'latest';
    if (this.#position && this.#position.topic !== id)
      warn(`${this.#topic.name} is another topic now, and is read from its beginning`);
    const known = this.#position?.topic === id ? this.#position.offsets : {};
    const times = this.#topic.reusesIds ? (this.#position?.times ?? {}) : undefined;
    this.#position = { topic: id, offsets: known, times };
    const checked = new Set(this.#cursors.map(({ partition }) => partition.name));
    this.#cursors = await Promise.all(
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
          (await this.#isReplaced(partition, offset))
        ) {
          warn(`partition ${partition.name} has other records now, and is read from its beginning`);
          offset = firstOffset;
        }
        return { partition, offset, endOffset, isWatching: false };
      }),
    );
  }

  async #isReplaced(partition: ReadablePartition, offset: number): Promise<boolean> {
    const timeMs = this.#position?.times?.[partition.name];
    if (timeMs === undefined) return false;
    const [record] = (await partition.read(offset - 1, 1)).records;
    return record?.offset === offset - 1 && record.timeMs !== timeMs;
  }

  /** One that fails is not renewed: the next survey meets the same fault, or starts another. */
  #watch(cursor: PartitionCursor): void {
    if (cursor.isWatching) return;
    cursor.isWatching = true;
    cursor.partition.watch(cursor.endOffset, METADATA_MAX_AGE_MS).then((endOffset) => {
      cursor.endOffset = Math.max(cursor.endOffset, endOffset);
      cursor.isWatching = false;
      this.#grown.notify();
    }, ignore);
  }

  async #read(cursor: PartitionCursor): Promise<SourceRecord[]> {
    const { name } = this.#topic;
    const { partition, offset } = cursor;
    const { records, nextOffset, firstOffset } = await partition.read(offset, PAGE_BYTES);
    cursor.offset = nextOffset === offset ? firstOffset : nextOffset;
    cursor.endOffset = Math.max(cursor.endOffset, cursor.offset);
    const times = this.#position?.times;
    const last = records.at(-1);
    if (times) times[partition.name] = last?.offset === cursor.offset - 1 ? last.timeMs : undefined;
    if (nextOffset !== offset)
      return records.map((record) =>
        sourceRecordOf(record, name, partition, this.#settings.values),
      );
    const fault = `the broker removed offsets ${offset} to ${firstOffset - 1} before they were read`;
    return [{ id: idOf(name, partition, offset), fault }];
  }

  #batchOf(records: SourceRecord[]): SourceBatch {
    const offsets = this.#position?.offsets ?? {};
    for (const { partition, offset } of this.#cursors) offsets[partition.name] = offset;
    const lag = sum(this.#cursors, ({ offset, endOffset }) => endOffset - offset);
    return { records, position: JSON.stringify(this.#position), lag };
  }
}
