import { PARTITIONS_MAX } from '../../../../model/topic.js';
import type { BrokerPlace } from '../../../../storage/ports/index.js';
import type { ActorContext } from '../../../runtime/actor.js';
import type { Catalog } from '../../catalog.js';
import { topicAddress } from '../../protocol.js';
import { brokerOf } from './broker-of.js';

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
