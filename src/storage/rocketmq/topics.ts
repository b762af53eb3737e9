import { hash } from 'node:crypto';
import { z } from 'zod';
import { shareOf, sum } from '../../lib/collections.js';
import { MeshError } from '../../model/errors.js';
import { DEFAULT_TENANT } from '../../model/names.js';
import type { BrokerTopic } from '../../model/topic.js';
import type { BrokerPlace } from '../ports/index.js';
import { bodyOf, type BrokerGroup, type RocketMqCluster, RetriableError } from './cluster.js';
import { REQUEST, RESPONSE } from './codes.js';

const OUR_PREFIX = 'actormesh-';
const PLAIN_NAME = /^[\w|-][\w|%-]{0,126}$/;
/** Ours, and those that RocketMQ keeps for itself. Its topics of retries start with `%`. */
const RESERVED_NAME =
  /^(?:actormesh-|rmq_sys_|RMQ_SYS_)|^(?:TBW102|SCHEDULE_TOPIC_XXXX|BenchmarkTest|OFFSET_MOVED_EVENT|(?:TRANS_CHECK_MAX_TIME|SELF_TEST|CHECKPOINT)_TOPIC)$|_REPLY_TOPIC$/;
const READ_AND_WRITE = 6;

/**
 * A topic's brokers in the order of its partitions, each with its number of queues. It is kept as the
 * topic's id, because a name server leaves out a broker that is down, which would shift the rest.
 */
type QueueLayout = readonly (readonly [broker: string, queues: number])[];

const layoutOf = ({ id }: BrokerTopic) => JSON.parse(id) as QueueLayout;

const route = z.object({
  queueDatas: z.array(
    z.object({
      brokerName: z.string(),
      readQueueNums: z.int().min(0),
      writeQueueNums: z.int().min(0),
      perm: z.int(),
    }),
  ),
});

export interface Queue {
  readonly broker: string;
  readonly topic: string;
  readonly queueId: number;
}

export function queueOf({ topic, partition }: BrokerPlace): Queue {
  let queueId = partition;
  for (const [broker, queues] of layoutOf(topic)) {
    if (queueId < queues) return { broker, topic: topic.name, queueId };
    queueId -= queues;
  }
  throw new RangeError(`${topic.name} has no partition ${partition}`);
}

/** No name of the default tenant can stand for another tenant's topic, or for RocketMQ's own. */
export function rocketMqNameOf(tenant: string, name: string): string {
  if (tenant === DEFAULT_TENANT && PLAIN_NAME.test(name) && !RESERVED_NAME.test(name)) return name;
  const readable = `${tenant}-${name}`.replace(/[^\w-]/g, '-').slice(0, 80);
  return `${OUR_PREFIX}${readable}-${hash('sha256', JSON.stringify([tenant, name])).slice(0, 24)}`;
}

/** The brokers on which topics are created. */
export async function homeBrokers(cluster: RocketMqCluster): Promise<BrokerGroup[]> {
  const wanted = cluster.settings.cluster;
  const home = (await cluster.brokers()).filter(
    (group) => group.master && (wanted === undefined || group.cluster === wanted),
  );
  const names = new Set(home.map((group) => group.cluster));
  if (names.size > 1)
    throw new MeshError(
      'INVALID_CONFIG',
      `set storage.rocketmq.cluster to one of ${[...names].join(', ')}`,
    );
  if (home.length > 0) return home;
  throw new RetriableError(
    `the name server knows no broker${wanted ? ` of the cluster ${wanted}` : ''}`,
  );
}

export async function openTopic(cluster: RocketMqCluster, name: string, partitions: number) {
  const what = `create the topic ${name}`;
  const { layout, isAttached } = await cluster.withRetries(what, async () => {
    const home = await homeBrokers(cluster);
    const found = await findLayout(cluster, name, home);
    if (found) return { layout: found, isAttached: true };
    const layout: QueueLayout = home
      .slice(0, partitions)
      .map(({ name }, index) => [name, shareOf(partitions, home.length, index)]);
    return { layout, isAttached: false };
  });
  // Apart from the search, which on a second try would take half a topic for somebody else's.
  for (const [broker, queues] of isAttached ? [] : layout) {
    const fields = {
      ...{ topic: name, defaultTopic: name, readQueueNums: queues, writeQueueNums: queues },
      ...{ perm: READ_AND_WRITE, topicFilterType: 'SINGLE_TAG', topicSysFlag: 0, order: false },
    };
    await cluster.withRetries(what, () =>
      cluster.toBroker(broker, { code: REQUEST.createTopic, fields }),
    );
  }
  const queues = sum(layout, ([, count]) => count);
  return { name, id: JSON.stringify(layout), isAttached, partitions: queues };
}

/** The topic's queues on each broker that is up, as a name server knows them. */
export async function routeOf(cluster: RocketMqCluster, topic: string) {
  const request = { code: REQUEST.route, fields: { topic } };
  const response = await cluster.toNameServer(request, RESPONSE.noSuchTopic);
  return response.code === RESPONSE.ok ? bodyOf(response, route).queueDatas : [];
}

/** A name server can lag behind its brokers, and creating a topic overwrites it, so they decide. */
async function findLayout(
  cluster: RocketMqCluster,
  topic: string,
  home: readonly BrokerGroup[],
): Promise<QueueLayout | undefined> {
  const fields = { topic };
  const listed = await routeOf(cluster, topic);
  const queues = new Map(listed.map((one) => [one.brokerName, one.readQueueNums]));
  const brokers = [...new Set([...queues.keys(), ...home.map(({ name }) => name)])].sort();
  const responses = await Promise.all(
    brokers.map((name) =>
      cluster.toBroker(name, { code: REQUEST.topicStats, fields }, RESPONSE.noSuchTopic),
    ),
  );
  const layout = brokers
    .filter((_, index) => responses[index]?.code === RESPONSE.ok)
    .map((name) => {
      const count = queues.get(name);
      if (count === undefined)
        throw new RetriableError(`${name} has it, but the name server is unaware`);
      return [name, count] as const;
    });
  if (layout.length === 0) return undefined;
  if (layout.every(([, count]) => count === 0)) throw new Error('it has no queue to read');
  return layout;
}

export function deleteTopic(cluster: RocketMqCluster, topic: BrokerTopic): Promise<void> {
  const fields = { topic: topic.name };
  return cluster.withRetries(`delete the topic ${topic.name}`, async () => {
    for (const [broker] of layoutOf(topic))
      await cluster.toBroker(broker, { code: REQUEST.deleteTopic, fields });
    // A route that is left behind misleads nobody here, since the brokers decide.
    await Promise.allSettled(
      cluster.settings.nameServers.map((address) =>
        cluster.to(address, { code: REQUEST.deleteRoute, fields }),
      ),
    );
  });
}
