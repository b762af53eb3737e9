import { crc32 } from 'node:zlib';
import { entryOf } from '../../../lib/collections.js';
import type { NewRecord } from '../../../storage/ports/index.js';
import { RocketMqCluster } from '../../../storage/rocketmq/cluster.js';
import { append, type QueueLimits, limitsOf } from '../../../storage/rocketmq/writer.js';
import type { Sink } from '../../index.js';
import { writeTopic } from '../common/broker/sink.js';
import type { WritableTopic } from '../common/broker/topic.js';
import { blameKeys, queuesOf } from './queues.js';
import type { SinkConfig } from './settings.js';

export const openRocketMqSink: Sink<SinkConfig> = (config, { signal }) => {
  const cluster = new RocketMqCluster(config);
  const target: WritableTopic = {
    async describe() {
      const limitsByBroker = new Map<string, Promise<QueueLimits>>();
      const partitions = (await queuesOf(cluster, config.topic, 'write')).map(async (queue) => {
        const limits = await entryOf(limitsByBroker, queue.broker, () => limitsOf(cluster, queue));
        return {
          ...limits,
          append: (records: readonly NewRecord[]) =>
            append(cluster, queue, limits, records).catch(blameKeys),
        };
      });
      return Promise.all(partitions).catch(blameKeys);
    },
    hash: (key) => crc32(key),
    close: () => cluster.close(),
  };
  return writeTopic(target, signal);
};
