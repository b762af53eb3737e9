import { MeshError } from '../../model/errors.js';
import type { Broker } from '../ports/index.js';
import { RocketMqCluster } from './cluster.js';
import { REQUEST, RESPONSE } from './codes.js';
import { Reader } from './reader.js';
import type { RocketMqSettings } from './settings.js';
import { deleteTopic, homeBrokers, openTopic, queueOf, rocketMqNameOf } from './topics.js';
import { append, type QueueLimits, limitsOf } from './writer.js';

export async function openRocketMq(settings: RocketMqSettings): Promise<Broker> {
  if (!settings.accessKey !== !settings.secretKey)
    throw new MeshError('INVALID_CONFIG', 'storage.rocketmq needs both accessKey and secretKey');
  const cluster = new RocketMqCluster(settings);
  const reader = new Reader(cluster);
  try {
    // Only a broker checks the keys.
    const probe = { code: REQUEST.topicStats, fields: { topic: rocketMqNameOf('', '') } };
    await cluster.withRetries('be reached', async () => {
      const home = await homeBrokers(cluster);
      await Promise.any(
        home.map(({ name }) => cluster.toBroker(name, probe, RESPONSE.noSuchTopic)),
      ).catch((error: unknown) => {
        throw (error as AggregateError).errors[0];
      });
    });
  } catch (error) {
    cluster.close();
    throw error;
  }

  return {
    capabilities: { fences: false, trims: false },
    openTopic: (tenant, name, partitions) =>
      openTopic(cluster, rocketMqNameOf(tenant, name), partitions),
    deleteTopic: (topic) => deleteTopic(cluster, topic),
    // A broker knows no writers, so a claim holds only the queue's limits.
    async claim(place) {
      const limits = await limitsOf(cluster, queueOf(place));
      const { recordBytesMax, needsKeys } = limits;
      return { recordBytesMax, needsKeys, writer: JSON.stringify(limits) };
    },
    async append(place, writer, records) {
      const queue = queueOf(place);
      const receipt = await append(cluster, queue, JSON.parse(writer) as QueueLimits, records);
      reader.expect(queue, (receipt.offsets.at(-1) ?? -1) + 1);
      return receipt;
    },
    extent: (place) => reader.extent(queueOf(place)),
    watch: (place, endOffset, waitMs) => reader.watch(queueOf(place), endOffset, waitMs),
    read: (place, offset, maxBytes) => reader.read(queueOf(place), offset, maxBytes),
    seek: (place, timeMs) => reader.seek(queueOf(place), timeMs),
    trim: () =>
      Promise.reject(new MeshError('NOT_SUPPORTED', "only RocketMQ's own retention trims a queue")),
    close() {
      cluster.close();
      return Promise.resolve();
    },
  };
}
