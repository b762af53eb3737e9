import { isDeepStrictEqual } from 'node:util';
import { entryOf, groupBy } from '../../lib/collections.js';
import { MeshError } from '../../model/errors.js';
import { isDeadLetterTopic } from '../../model/names.js';
import { DEFAULT_TOPIC_SETTINGS, type Topic, type TopicSettings } from '../../model/topic.js';
import { updateMeta } from '../../storage/ports/meta-update.js';
import type { Actor, ActorContext } from '../runtime/actor.js';
import { topicFormat, topicKey } from './definitions.js';
import type { TopicsDependencies } from './dependencies.js';
import * as broker from './log/broker/broker-topic.js';
import {
  type EventMessage,
  partitionAddress,
  partitionAddresses,
  type TopicProtocol,
} from './protocol.js';

export function partitionOf({ hash }: { hash: number }, topic: Topic): number {
  return hash % (topic.keyPartitions ?? topic.partitions);
}

/**
 * Owns a topic's definition, and is the address for mail to the topic: a sender may not know how
 * the topic is partitioned, or even whether it exists.
 */
export function startTopic(context: ActorContext, deps: TopicsDependencies): Actor<TopicProtocol> {
  const { tenant, id: name, clock, storage, ask } = context;
  const key = topicKey(tenant, name);

  async function create(settings: Partial<TopicSettings>): Promise<Topic> {
    // With one partition, dead letters are listed in the order in which they died.
    const isOneQueue = isDeadLetterTopic(name) || deps.isSingleQueue(name);
    // Only a limit that is set on the dead-letter topic itself may remove dead letters.
    const base = isDeadLetterTopic(name) ? DEFAULT_TOPIC_SETTINGS : deps.topicDefaults;
    const defaults = { ...base, ...(isOneQueue && { partitions: 1 }) };
    const identity = { tenant, name, incarnation: clock.randomId(), createdAtMs: clock.wallMs() };
    const wanted = { ...identity, ...defaults, ...settings };
    if (!storage.broker) return wanted;
    return merge(await broker.openInBroker(context, wanted, settings), settings);
  }

  function merge(topic: Topic, settings: Partial<TopicSettings>): Topic {
    if (topic.inBroker) broker.checkRetention(context, topic.inBroker, settings);
    const merged = { ...topic, ...settings, partitions: topic.partitions };
    if (topic.inBroker && !broker.isTrimmedByMesh(context, topic.inBroker))
      merged.retentionMs = null;
    const { partitions = topic.partitions } = settings;
    if (partitions !== topic.partitions && partitions !== topic.keyPartitions) {
      throw new MeshError(
        'TOPIC_CONFLICT',
        `partitions is ${topic.partitions} and cannot change, since that would reorder keys; create another topic`,
      );
    }
    return isDeepStrictEqual(merged, topic) ? topic : merged;
  }

  async function refreshPartitions(topic: Topic): Promise<void> {
    await Promise.all(partitionAddresses(topic).map((address) => ask(address, 'refresh', null)));
  }

  async function define(settings: Partial<TopicSettings>): Promise<Topic> {
    const seen = { existed: false };
    const topic = await updateMeta(storage.meta, key, topicFormat, (current) => {
      seen.existed = current !== undefined;
      return current ? merge(current, settings) : create(settings);
    });
    if (seen.existed && Object.keys(settings).length > 0) await refreshPartitions(topic);
    return topic;
  }

  async function grow({ incarnation, partitions }: Pick<Topic, 'incarnation' | 'partitions'>) {
    await updateMeta(storage.meta, key, topicFormat, (topic) =>
      topic?.incarnation === incarnation && partitions > topic.partitions
        ? { ...topic, partitions, keyPartitions: topic.keyPartitions ?? topic.partitions }
        : topic,
    );
  }

  async function remove(): Promise<boolean> {
    const seen: { topic?: Topic } = {};
    await updateMeta(storage.meta, key, topicFormat, async (current) => {
      seen.topic = current;
      if (current) await broker.noteLeftover(context, current);
      return undefined;
    });
    if (seen.topic) await refreshPartitions(seen.topic);
    const wasLeft = await broker.deleteLeftover(context, name);
    return seen.topic !== undefined || wasLeft;
  }

  /** Each partition gets its part of a message with the same sequence, and drops repeats itself. */
  async function mail(messages: readonly EventMessage[]): Promise<void> {
    const topic = await define({});
    const byPartition = new Map<number, EventMessage[]>();
    for (const message of messages) {
      for (const [partition, body] of groupBy(message.body, (event) => partitionOf(event, topic)))
        entryOf(byPartition, partition, () => []).push({ ...message, body });
    }
    await Promise.all(
      Array.from(byPartition, ([partition, own]) =>
        ask(partitionAddress(topic, partition), 'mail', own),
      ),
    );
  }

  return { handlers: { define, grow, remove, mail } };
}
