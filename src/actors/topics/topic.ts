import { isDeepStrictEqual } from 'node:util';
import { groupBy } from '../../lib/collections.js';
import { agentOfInbox } from '../../model/agents/agent.js';
import { MeshError } from '../../model/errors.js';
import { isDeadLetterTopic } from '../../model/names.js';
import {
  type BrokerTopic,
  DEFAULT_TOPIC_SETTINGS,
  type Topic,
  type TopicSettings,
} from '../../model/topic.js';
import { updateMeta } from '../../storage/ports/meta-update.js';
import type { Actor, ActorContext } from '../runtime/actor.js';
import type { DurableMessage } from '../runtime/mail.js';
import { leftoverFormat, leftoverKey, topicFormat, topicKey } from './definitions.js';
import type { TopicsDependencies } from './dependencies.js';
import { brokerOf } from './log/broker/broker-of.js';
import {
  type IncomingEvent,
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
  const leftover = leftoverKey(tenant, name);

  async function create(settings: Partial<TopicSettings>): Promise<Topic> {
    // With one partition, dead letters are listed in the order in which they died, and the
    // instances of an agent take turns at its inbox.
    const isOneQueue = isDeadLetterTopic(name) || agentOfInbox(name) !== undefined;
    // Only a limit that is set on the dead-letter topic itself may remove dead letters.
    const base = isDeadLetterTopic(name) ? DEFAULT_TOPIC_SETTINGS : deps.topicDefaults;
    const defaults = { ...base, ...(isOneQueue && { partitions: 1 }) };
    const identity = { tenant, name, incarnation: clock.randomId(), createdAtMs: clock.now() };
    const wanted = { ...identity, ...defaults, ...settings };
    if (!storage.broker) return wanted;

    checkRetention({ isAttached: false }, settings);
    await deleteLeftover();
    const { partitions, ...inBroker } = await storage.broker.openTopic(
      tenant,
      name,
      wanted.partitions,
    );
    return merge({ ...wanted, inBroker, partitions, retentionBytes: null }, settings);
  }

  function isTrimmed({ isAttached }: Pick<BrokerTopic, 'isAttached'>): boolean {
    return !isAttached && brokerOf(context).capabilities.trims;
  }

  function checkRetention(
    inBroker: Pick<BrokerTopic, 'isAttached'>,
    { retentionMs, retentionBytes }: Partial<TopicSettings>,
  ): void {
    const hasAgeLimit = typeof retentionMs === 'number';
    if (inBroker.isAttached && (hasAgeLimit || retentionBytes))
      throw new MeshError(
        'TOPIC_CONFLICT',
        'the mesh did not create this topic, and never trims it; set its retention in the broker',
      );
    if (retentionBytes)
      throw new MeshError(
        'NOT_SUPPORTED',
        'retentionBytes needs the size of a log, which a broker does not give; use retentionMs',
      );
    if (hasAgeLimit && !isTrimmed(inBroker))
      throw new MeshError(
        'NOT_SUPPORTED',
        'retentionMs needs the capability "trims", which this broker lacks; set its own retention',
      );
  }

  function merge(topic: Topic, settings: Partial<TopicSettings>): Topic {
    if (topic.inBroker) checkRetention(topic.inBroker, settings);
    const merged = { ...topic, ...settings, partitions: topic.partitions };
    if (topic.inBroker && !isTrimmed(topic.inBroker)) merged.retentionMs = null;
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
      const inBroker = current?.inBroker;
      if (inBroker && !inBroker.isAttached)
        await updateMeta(storage.meta, leftover, leftoverFormat, () => inBroker);
      return undefined;
    });
    if (seen.topic) await refreshPartitions(seen.topic);
    const wasLeft = storage.broker !== undefined && (await deleteLeftover());
    return seen.topic !== undefined || wasLeft;
  }

  /** If it stayed, the next topic of this name would attach it, with its events and for good. */
  async function deleteLeftover(): Promise<boolean> {
    let wasLeft = false;
    await updateMeta(storage.meta, leftover, leftoverFormat, async (inBroker) => {
      if (inBroker) await brokerOf(context).deleteTopic(inBroker);
      wasLeft ||= inBroker !== undefined;
      return undefined;
    });
    return wasLeft;
  }

  /** Each partition gets its part of a letter under the same stamp, and drops repeats itself. */
  async function mail(letters: readonly DurableMessage<readonly IncomingEvent[]>[]): Promise<void> {
    const topic = await define({});
    const parts = letters.flatMap(({ sender, sequence, overtakes, body }) =>
      Array.from(
        groupBy(body, (event) => partitionOf(event, topic)),
        ([partition, events]) => ({
          partition,
          letter: { sender, sequence, overtakes, body: events },
        }),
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

  return { handlers: { define, grow, remove, mail } };
}
