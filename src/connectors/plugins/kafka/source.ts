import { range } from '../../../lib/collections.js';
import { EARLIEST, LATEST, offsetAt, OffsetWatcher } from '../../../storage/kafka/offsets.js';
import { read } from '../../../storage/kafka/reader.js';
import { acceptFramedSnappy } from '../../../storage/kafka/snappy.js';
import type { BrokerPlace } from '../../../storage/ports/index.js';
import type { Source } from '../../index.js';
import { readTopic } from '../common/broker/source.js';
import type { ReadablePartition, ReadableTopic } from '../common/broker/topic.js';
import { clusterOf, findTopic } from './cluster.js';
import type { SourceConfig } from './settings.js';

export const readKafka: Source<SourceConfig> = async function* (config, context) {
  acceptFramedSnappy();
  const cluster = await clusterOf(config);
  const watches = new OffsetWatcher(cluster, (_, endOffset) => endOffset);
  const partitionAt = (place: BrokerPlace): ReadablePartition => ({
    name: String(place.partition),
    number: place.partition,
    extent: () =>
      cluster.withRetries(`find an offset of ${config.topic}`, async () => {
        const [first, end] = await Promise.all([
          offsetAt(cluster, place, EARLIEST),
          offsetAt(cluster, place, LATEST),
        ]);
        return { firstOffset: first.offset, endOffset: Math.max(first.offset, end.offset) };
      }),
    watch: (endOffset, waitMs) => watches.watch(place, endOffset, waitMs),
    read: (offset, maxBytes) => read(cluster, place, offset, maxBytes),
  });

  const source: ReadableTopic = {
    name: config.topic,
    async describe() {
      const { topic, partitions } = await findTopic(cluster, config);
      return {
        id: topic.id,
        partitions: range(partitions).map((partition) => partitionAt({ topic, partition })),
      };
    },
    close() {
      watches.close();
      return cluster.close();
    },
  };
  yield* readTopic(source, config, context);
};
