import { range } from '../../../lib/collections.js';
import { messageOf } from '../../../lib/errors.js';
import type { RocketMqCluster } from '../../../storage/rocketmq/cluster.js';
import { type Queue, routeOf } from '../../../storage/rocketmq/topics.js';
import { BadSetting } from '../../index.js';

const USES = {
  read: { permission: 4, count: 'readQueueNums' },
  write: { permission: 2, count: 'writeQueueNums' },
} as const;

/** Version 4 gives these the code of any other error, so only the words tell. */
const ABOUT_KEYS = /signature|accessKey|AclException|authenticat|User:/i;

/** Those that are open for that use now, in a steady order. */
export async function queuesOf(
  cluster: RocketMqCluster,
  topic: string,
  use: keyof typeof USES,
): Promise<Queue[]> {
  const { permission, count } = USES[use];
  const route = await cluster.withRetries(`find the topic ${topic}`, () => routeOf(cluster, topic));
  const queues = route
    .filter(({ perm }) => perm & permission)
    .sort((a, b) => (a.brokerName < b.brokerName ? -1 : 1))
    .flatMap((one) =>
      range(one[count]).map((queueId) => ({ broker: one.brokerName, topic, queueId })),
    );
  if (queues.length > 0) return queues;
  throw new BadSetting('topic', `no broker that is up has a queue of ${topic} to ${use}`);
}

export function blameKeys(error: unknown): never {
  throw ABOUT_KEYS.test(messageOf(error))
    ? new BadSetting(['accessKey', 'secretKey'], error)
    : error;
}
