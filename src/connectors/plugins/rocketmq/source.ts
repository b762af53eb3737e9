import { RocketMqCluster } from '../../../storage/rocketmq/cluster.js';
import { Reader } from '../../../storage/rocketmq/reader.js';
import type { Queue } from '../../../storage/rocketmq/topics.js';
import type { Source } from '../../index.js';
import { readTopic } from '../common/broker/source.js';
import type { ReadablePartition, ReadableTopic } from '../common/broker/topic.js';
import { blameKeys, queuesOf } from './queues.js';
import type { SourceConfig } from './settings.js';

export const readRocketMq: Source<SourceConfig> = (config, context) => {
  const cluster = new RocketMqCluster(config);
  const reader = new Reader(cluster);
  const partitionAt = (queue: Queue): ReadablePartition => ({
    name: `${queue.broker}/${queue.queueId}`,
    number: queue.queueId,
    extent: () => reader.extent(queue).catch(blameKeys),
    watch: (endOffset, waitMs) => reader.watch(queue, endOffset, waitMs),
    read: (offset, maxBytes) => reader.read(queue, offset, maxBytes).catch(blameKeys),
  });

  const source: ReadableTopic = {
    name: config.topic,
    reusesIds: true,
    async describe() {
      const queues = await queuesOf(cluster, config.topic, 'read');
      return { id: config.topic, partitions: queues.map(partitionAt) };
    },
    close: () => cluster.close(),
  };
  return readTopic(source, config, context);
};
