import { murmur2 } from '@platformatic/kafka';
import { range } from '../../../lib/collections.js';
import { batchesOf, produce } from '../../../storage/kafka/produce.js';
import { limitsOf } from '../../../storage/kafka/topics.js';
import type { Sink } from '../../index.js';
import { writeTopic } from '../common/broker/sink.js';
import type { WritableTopic } from '../common/broker/topic.js';
import { clusterOf, findTopic } from './cluster.js';
import type { SinkConfig } from './settings.js';

/** Connections to each broker, which answers one request of a connection at a time. */
const CONNECTIONS = 4;

/** It writes outside of transactions, so it shuts no other producer out and holds no reader up. */
export const openKafkaSink: Sink<SinkConfig> = async (config, { signal }) => {
  const cluster = await clusterOf(config);
  const target: WritableTopic = {
    async describe() {
      const { topic, partitions } = await findTopic(cluster, config);
      const limits = await limitsOf(cluster, topic);
      return range(partitions).map((partition) => ({
        ...limits,
        async append(records) {
          for (const batch of batchesOf(records, limits.recordBytesMax))
            await produce(cluster, `write ${partition % CONNECTIONS}`, { topic, partition }, batch);
        },
      }));
    },
    // As Java's producer does it, so that a key has one partition whoever writes it.
    hash: (key) => murmur2(key) & 0x7fff_ffff,
    close: () => cluster.close(),
  };
  return writeTopic(target, signal);
};
