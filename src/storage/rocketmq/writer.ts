import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { groupWithin } from '../../lib/collections.js';
import type { BrokerReceipt, NewRecord } from '../ports/index.js';
import { bodyOf, type RocketMqCluster, offsetIn } from './cluster.js';
import { REQUEST, RESPONSE } from './codes.js';
import { FRAME_BYTES_MAX } from './connection.js';
import { BATCH_ENTRY_BYTES, encodeBatch } from './messages.js';
import { type RocketMqMessage, toMessage, propertyOf, UNIQUE_KEY } from './properties.js';
import type { Queue } from './topics.js';

/** RocketMQ's default, for a broker whose settings we may not read. */
const MESSAGE_BYTES_DEFAULT = 4 * 1024 * 1024;
/** Room for what we and the broker put around a record. */
const MESSAGE_OVERHEAD_BYTES = 4096;
/** The most that a broker adds to each message of a batch, all of which must fit its limit. */
const STORED_OVERHEAD_BYTES = 400;
const BATCH_BYTES_MAX = 1024 * 1024;

const topicConfig = z.object({ attributes: z.record(z.string(), z.string()).nullish() });

/** What a queue takes. */
export interface QueueLimits {
  readonly recordBytesMax: number;
  readonly needsKeys: boolean;
  /** It stores a batch as one message, and only if the batch has an id. */
  readonly keepsBatches: boolean;
}

export function limitsOf(cluster: RocketMqCluster, { broker, topic }: Queue): Promise<QueueLimits> {
  return cluster.withRetries(`describe the topic ${topic}`, async () => {
    const [ofBroker, ofTopic] = await Promise.all([
      // Version 4 refuses access with a system error.
      cluster.toBroker(
        broker,
        { code: REQUEST.brokerConfig },
        RESPONSE.noPermission,
        RESPONSE.systemError,
      ),
      cluster.toBroker(
        broker,
        { code: REQUEST.topicConfig, fields: { topic, lo: false } },
        RESPONSE.notSupported,
      ),
    ]);
    const [, limit = MESSAGE_BYTES_DEFAULT] =
      /^maxMessageSize=(\d+)/m.exec(ofBroker.body.toString()) ?? [];
    const attributes =
      ofTopic.code === RESPONSE.ok ? bodyOf(ofTopic, topicConfig).attributes : null;
    return {
      recordBytesMax: Math.min(Number(limit), FRAME_BYTES_MAX / 2) - MESSAGE_OVERHEAD_BYTES,
      needsKeys: attributes?.['cleanup.policy'] === 'COMPACTION',
      keepsBatches: attributes?.['queue.type'] === 'BatchCQ',
    };
  });
}

/** A broker gives one batch consecutive offsets. Nothing is sent twice, since it could not tell. */
export async function append(
  cluster: RocketMqCluster,
  { broker, topic, queueId }: Queue,
  limits: QueueLimits,
  records: readonly NewRecord[],
): Promise<BrokerReceipt> {
  const limit = Math.min(BATCH_BYTES_MAX, limits.recordBytesMax);
  const bytesOf = ({ body, properties }: RocketMqMessage) =>
    body.length + properties.length + BATCH_ENTRY_BYTES + STORED_OVERHEAD_BYTES;
  const offsets: number[] = [];
  for (const batch of groupWithin(records.map(toMessage), limit, bytesOf)) {
    // The protocol names these fields by letters.
    const fields = {
      a: cluster.settings.group,
      b: topic,
      // The model for a topic that is missing. Being missing too, it revives no deleted topic.
      c: topic,
      d: 1,
      e: queueId,
      f: 0,
      g: records[offsets.length]?.timeMs ?? 0,
      h: 0,
      i: limits.keepsBatches ? propertyOf(UNIQUE_KEY, randomBytes(16).toString('hex')) : '',
      m: true,
    };
    const request = { code: REQUEST.sendBatch, fields, body: encodeBatch(batch) };
    const base = await cluster.withRetries(`write to ${topic}`, async () =>
      offsetIn(await cluster.toBroker(broker, request), 'queueOffset'),
    );
    batch.forEach((_, index) => offsets.push(base + index));
  }
  const [first = 0, last = 0] = [offsets[0], offsets.at(-1)];
  return { offsets, aloneFrom: last - first + 1 === offsets.length ? first : null };
}
