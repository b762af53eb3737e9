import type { Topic } from '../../../model/topic.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { TopicsDependencies } from '../dependencies.js';
import { ActorLog } from './actor-log.js';
import type { PartitionLog } from './partition-log.js';

/** Opens the log of a partition, wherever its topic keeps its events. A deleted topic is undefined. */
export async function openLog(
  context: ActorContext,
  deps: TopicsDependencies,
  topic: Topic | undefined,
  partition: number,
): Promise<PartitionLog> {
  if (!topic?.inBroker) return ActorLog.claim(context, deps);
  // Its code brings in a validator, which would slow down the start of every worker.
  const { BrokerLog } = await import('./broker/broker-log.js');
  const log = new BrokerLog(context, { topic: topic.inBroker, partition }, deps);
  await log.refresh(true);
  return log;
}
