import type { Topic } from '../../../model/topic.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { TopicsDependencies } from '../dependencies.js';
import { ActorLog } from './actor-log.js';
import { DedupedLog } from './dedup/deduped-log.js';
import type { BaseLog, PartitionLog } from './partition-log.js';

/** Opens the log of a partition, wherever its topic keeps its events. A deleted topic is undefined. */
export async function openLog(
  context: ActorContext,
  deps: TopicsDependencies,
  topic: Topic | undefined,
  partition: number,
): Promise<PartitionLog> {
  const windowMs = () =>
    topic && deps.catalog.topicByIncarnation(topic.tenant, topic.incarnation)?.dedupe?.windowMs;
  return new DedupedLog(context, await openBaseLog(context, deps, topic, partition), windowMs);
}

async function openBaseLog(
  context: ActorContext,
  deps: TopicsDependencies,
  topic: Topic | undefined,
  partition: number,
): Promise<BaseLog> {
  if (!topic?.inBroker) return ActorLog.claim(context, deps);
  // Its code brings in a validator, which would slow down the start of every worker.
  const { BrokerLog } = await import('./broker/broker-log.js');
  const log = new BrokerLog(context, { topic: topic.inBroker, partition }, deps);
  await log.refresh(true);
  return log;
}
