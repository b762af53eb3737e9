import { AuthenticationError } from '@platformatic/kafka';
import { KafkaCluster } from '../../../storage/kafka/cluster.js';
import { refusalOf } from '../../../storage/kafka/refusals.js';
import type { KafkaSettings } from '../../../storage/kafka/settings.js';
import { BadSetting } from '../../index.js';
import type { SinkConfig } from './settings.js';

export function clusterOf(config: SinkConfig): Promise<KafkaCluster> {
  const { brokers, tls: enabled, caFile, certFile, keyFile } = config;
  return KafkaCluster.of({
    brokers,
    tls: { enabled, caFile, certFile, keyFile },
    sasl: saslOf(config),
  });
}

function saslOf({ mechanism, username, password, token }: SinkConfig): KafkaSettings['sasl'] {
  if (token) return { mechanism: 'OAUTHBEARER', token };
  return (username ?? password) ? { mechanism, username, password } : undefined;
}

/** The topic as it is now, and its number of partitions. */
export async function findTopic(cluster: KafkaCluster, { topic: name, token }: SinkConfig) {
  cluster.forgetTopic(name);
  const found = await cluster
    .withRetries(`describe the topic ${name}`, () => cluster.describe(name))
    .catch((error: unknown) => {
      if (isUnauthenticated(error))
        throw new BadSetting(token ? 'token' : ['username', 'password'], error);
      throw refusalOf((error as Error).cause)?.apiId.includes('TOPIC')
        ? new BadSetting('topic', error)
        : error;
    });
  if (!found) throw new BadSetting('topic', `Kafka has no topic ${name}`);
  return { topic: { name, id: found.id, isAttached: true }, partitions: found.leaders.length };
}

function isUnauthenticated(error: unknown): boolean {
  if (error instanceof AuthenticationError) return true;
  if (error instanceof AggregateError) return error.errors.some(isUnauthenticated);
  return error instanceof Error && isUnauthenticated(error.cause);
}
