import { MeshError } from '../../../../model/errors.js';
import {
  type BrokerTopic,
  PARTITIONS_MAX,
  type Topic,
  type TopicSettings,
} from '../../../../model/topic.js';
import { defineFormat } from '../../../../storage/ports/format.js';
import type { ActorBroker, BrokerPlace } from '../../../../storage/ports/index.js';
import { scoped } from '../../../../storage/ports/meta-keys.js';
import { updateMeta } from '../../../../storage/ports/meta-update.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { Catalog } from '../../catalog.js';
import { topicAddress } from '../../protocol.js';

// A topic as a whole in its broker: creating, growing and deleting it, and the retention it allows.

type Attachment = Pick<BrokerTopic, 'isAttached'>;

/** A deleted topic is noted as a leftover until the broker has deleted it too. */
const leftoverFormat = defineFormat<BrokerTopic>("a deleted topic's leftover", 1);
const leftoverKey = (tenant: string, name: string) => `leftover/${scoped(tenant, name)}`;

export function brokerOf({ storage }: ActorContext): ActorBroker {
  if (storage.broker) return storage.broker;
  throw new MeshError(
    'UNAVAILABLE',
    'this topic is in a broker, but this node has no storage.type for one',
  );
}

export function isTrimmedByMesh(context: ActorContext, { isAttached }: Attachment): boolean {
  return !isAttached && brokerOf(context).capabilities.trims;
}

/** Creates or attaches the broker's topic for a new one. `settings` are those that were asked for. */
export async function openInBroker(
  context: ActorContext,
  topic: Topic,
  settings: Partial<TopicSettings>,
): Promise<Topic> {
  const { tenant, name } = topic;
  checkRetention(context, { isAttached: false }, settings);
  await deleteLeftover(context, name);
  const { partitions, ...inBroker } = await brokerOf(context).openTopic(
    tenant,
    name,
    topic.partitions,
  );
  return { ...topic, inBroker, partitions, retentionBytes: null };
}

/** Throws if the settings ask for a retention that the broker's topic cannot have. */
export function checkRetention(
  context: ActorContext,
  inBroker: Attachment,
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
  if (hasAgeLimit && !isTrimmedByMesh(context, inBroker))
    throw new MeshError(
      'NOT_SUPPORTED',
      'retentionMs needs the capability "trims", which this broker lacks; set its own retention',
    );
}

/** Call it before the topic's definition is deleted. An attached topic stays in its broker. */
export async function noteLeftover(
  { storage }: ActorContext,
  { tenant, name, inBroker }: Topic,
): Promise<void> {
  if (inBroker && !inBroker.isAttached)
    await updateMeta(storage.meta, leftoverKey(tenant, name), leftoverFormat, () => inBroker);
}

/**
 * Resolves to whether there was one. If it stayed, the next topic of this name would attach it,
 * with its events and for good.
 */
export async function deleteLeftover(
  { storage: { broker, meta }, tenant }: ActorContext,
  name: string,
): Promise<boolean> {
  if (!broker) return false;
  let wasLeft = false;
  await updateMeta(meta, leftoverKey(tenant, name), leftoverFormat, async (inBroker) => {
    if (inBroker) await broker.deleteTopic(inBroker);
    wasLeft ||= inBroker !== undefined;
    return undefined;
  });
  return wasLeft;
}

/** Has a topic take up the partitions that it has gained in its broker. */
export async function takeUpAddedPartitions(
  context: ActorContext,
  catalog: Catalog,
  place: BrokerPlace,
): Promise<void> {
  const { tenant, logger, ask } = context;
  const { partitions: inBroker = 0 } = await brokerOf(context).extent(place);
  const topic = catalog.topics(tenant).find((own) => own.inBroker?.name === place.topic.name);
  if (!topic || inBroker <= topic.partitions) return;
  const fields = { tenant, topic: topic.name, partitions: topic.partitions, inBroker };
  if (inBroker > PARTITIONS_MAX)
    logger.error(fields, `only the first ${PARTITIONS_MAX} partitions of a topic are read`);
  else logger.info(fields, "the broker's topic has gained partitions");
  const partitions = Math.min(inBroker, PARTITIONS_MAX);
  await ask(topicAddress(tenant, topic.name), 'grow', {
    incarnation: topic.incarnation,
    partitions,
  });
}
