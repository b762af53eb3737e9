import { mapConcurrently } from '../../../lib/concurrency.js';
import { isWildcard } from '../../../model/names.js';
import type { Subscription } from '../../../model/subscription.js';
import type { Position } from '../../../model/topic.js';
import type { AnswerOf, Ask, MessageOf } from '../../runtime/address.js';
import type { Catalog } from '../catalog.js';
import {
  PARTITIONS_ASKED_AT_ONCE,
  partitionAddresses,
  type PartitionProtocol,
  subscriptionAddress,
  type SubscriptionProtocol,
} from '../protocol.js';

/** What a change of a pattern's subscription may take for each topic, whose partitions must start. */
const WAIT_MS_PER_TOPIC = 10;

type Reach = Pick<Subscription, 'tenant' | 'topic'>;

/** Sends one message to every partition that a subscription takes. */
export async function askPartitions<Name extends keyof PartitionProtocol>(
  { ask, catalog }: { ask: Ask; catalog: Catalog },
  { tenant, topic: pattern }: Reach,
  name: Name,
  message: MessageOf<PartitionProtocol, Name>,
) {
  const partitions = catalog
    .topicsMatching(tenant, pattern)
    .flatMap((topic) =>
      partitionAddresses(topic).map((address, partition) => ({ topic, partition, address })),
    );
  return mapConcurrently(partitions, PARTITIONS_ASKED_AT_ONCE, async ({ address, ...where }) => ({
    ...where,
    answer: await ask(address, name, message),
  }));
}

/** Leaves out the topics in which it is the very start, as it is for those that come later. */
export async function locate(
  deps: { ask: Ask; catalog: Catalog },
  reach: Reach,
  position: Position,
): Promise<Subscription['starts']> {
  const starts: Record<string, number[]> = {};
  for (const { topic, partition, answer } of await askPartitions(deps, reach, 'locate', position)) {
    if (answer > 0)
      (starts[topic.incarnation] ??= new Array<number>(topic.partitions).fill(0))[partition] =
        answer;
  }
  return starts;
}

/** Sends a subscription a message that it may have to pass on to all its partitions. */
export function askSubscription<Name extends keyof SubscriptionProtocol>(
  { ask, catalog }: { ask: Ask; catalog: Catalog },
  { tenant, id, topic }: Reach & { id: string },
  name: Name,
  message: MessageOf<SubscriptionProtocol, Name>,
): Promise<AnswerOf<SubscriptionProtocol, Name>> {
  const waitMs = isWildcard(topic) ? WAIT_MS_PER_TOPIC * catalog.topics(tenant).length : 0;
  return ask(subscriptionAddress(tenant, id), name, message, waitMs);
}
