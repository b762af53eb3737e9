import { isDeepStrictEqual } from 'node:util';
import { agentOfInbox } from '../../model/agents/agent.js';
import { groupBy } from '../../model/collections.js';
import { MeshError } from '../../model/errors.js';
import { isDeadLetterTopic } from '../../model/names.js';
import type { Topic, TopicSettings } from '../../model/topic.js';
import { updateMeta } from '../../storage/ports/meta-update.js';
import type { Actor, ActorContext } from '../runtime/actor.js';
import type { Letter } from '../runtime/mail.js';
import { topicFormat, topicKey } from './definitions.js';
import {
  type IncomingEvent,
  partitionAddress,
  partitionAddresses,
  type TopicProtocol,
} from './protocol.js';
import type { TopicsSetup } from './setup.js';

export function partitionOf({ hash }: { hash: number }, { partitions }: TopicSettings): number {
  return hash % partitions;
}

/**
 * Owns a topic's definition, and is the address for mail to the topic: a sender may not know how
 * the topic is partitioned, or even whether it exists.
 */
export function startTopic(context: ActorContext, setup: TopicsSetup): Actor<TopicProtocol> {
  const { tenant, id: name, clock, storage, ask } = context;
  const key = topicKey(tenant, name);

  function create(settings: Partial<TopicSettings>): Topic {
    // With one partition, dead letters are listed in the order in which they died, and the
    // instances of an agent take turns at its inbox.
    const isOneQueue = isDeadLetterTopic(name) || agentOfInbox(name) !== undefined;
    const defaults = { ...setup.topicDefaults, ...(isOneQueue && { partitions: 1 }) };
    const identity = { tenant, name, incarnation: clock.randomId(), createdAtMs: clock.now() };
    return { ...identity, ...defaults, ...settings };
  }

  function merge(topic: Topic, settings: Partial<TopicSettings>): Topic {
    const merged = { ...topic, ...settings };
    if (merged.partitions !== topic.partitions) {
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

  async function remove(): Promise<boolean> {
    const seen: { topic?: Topic } = {};
    await updateMeta(storage.meta, key, topicFormat, (current) => void (seen.topic = current));
    if (seen.topic) await refreshPartitions(seen.topic);
    return seen.topic !== undefined;
  }

  /** Each partition gets its part of a letter under the same stamp, and drops repeats itself. */
  async function mail(letters: readonly Letter<readonly IncomingEvent[]>[]): Promise<void> {
    const topic = await define({});
    const parts = letters.flatMap(({ sender, sequence, body }) =>
      Array.from(
        groupBy(body, (event) => partitionOf(event, topic)),
        ([partition, events]) => ({ partition, letter: { sender, sequence, body: events } }),
      ),
    );
    await Promise.all(
      Array.from(
        groupBy(parts, ({ partition }) => partition),
        ([partition, own]) =>
          ask(
            partitionAddress(topic, partition),
            'mail',
            own.map(({ letter }) => letter),
          ),
      ),
    );
  }

  return { handlers: { define, remove, mail } };
}
