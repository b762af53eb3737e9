import { isIP } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  type Broker as Address,
  type Connection,
  type ConnectionOptions,
  ConnectionPool,
  findCoordinatorV4,
  metadataV12,
  TimeoutError,
} from '@platformatic/kafka';
import { ignore } from '../../lib/async.js';
import { backoffMs } from '../../lib/clock.js';
import { entryOf } from '../../lib/collections.js';
import { readTlsFiles } from '../../lib/tls-files.js';
import { MeshError } from '../../model/errors.js';
import type { BrokerPlace } from '../ports/index.js';
import { explain, ignoreRefusal, retriable, refusalOf } from './refusals.js';
import type { KafkaSettings } from './settings.js';

/** Less than a caller waits for an actor, so that a failure is answered with its cause. */
export const REQUEST_TIMEOUT_MS = 8000;
/** How long an answer of "not now" is tried again, as while a leader changes. */
const RETRY_TIMEOUT_MS = 5000;
/** The usual "not now" is a commit that is being finished, which takes about this long. */
const RETRY_MS = 2;
const RETRY_MS_MAX = 200;
/** No request fails when a topic gains partitions, so only asking again shows it. */
const METADATA_MS = 60_000;
const TRANSACTION_KEY = 1;

export type KafkaRequest<T> = (connection: Connection) => Promise<T>;

interface TopicMetadata {
  readonly id: string;
  /** By partition. Undefined while it has no leader. */
  readonly leaders: readonly (Address | undefined)[];
}

/**
 * The connections to one Kafka cluster, and where its partitions and coordinators are. It uses the
 * client's requests and not its producer and consumer, which would take connections for each partition.
 */
export class KafkaCluster {
  readonly #bootstrap: Address[];
  readonly #options: ConnectionOptions;
  /** A broker answers one request of a connection at a time, so each kind of request has a pool of its own. */
  readonly #pools = new Map<string, ConnectionPool>();
  readonly #topics = new Map<string, Promise<TopicMetadata | undefined>>();
  readonly #coordinators = new Map<string, Address>();
  #known: Address[] = [];
  #isClosed = false;
  readonly #expiry = setInterval(() => this.#topics.clear(), METADATA_MS).unref();

  private constructor(bootstrap: Address[], options: ConnectionOptions) {
    this.#bootstrap = bootstrap;
    this.#options = options;
  }

  static async of({ brokers, tls, sasl }: KafkaSettings): Promise<KafkaCluster> {
    const { ca, cert, key } = await readTlsFiles(tls);
    const bootstrap = brokers.map((text) => {
      const { hostname, port } = new URL(`kafka://${text}`);
      return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || 9092) };
    });
    const isSecure = tls.enabled || ca !== undefined || cert !== undefined;
    // An address may not be sent as the server's name.
    const tlsServerName = !bootstrap.some(({ host }) => isIP(host));
    const security = { sasl, ...(isSecure && { tls: { ca, cert, key }, tlsServerName }) };
    return new KafkaCluster(bootstrap, { ...security, requestTimeout: REQUEST_TIMEOUT_MS });
  }

  /** Runs requests that are safe to repeat, again while Kafka says so. Any failure is a MeshError. */
  async withRetries<T>(what: string, attempt: () => Promise<T>): Promise<T> {
    const deadlineMs = performance.now() + RETRY_TIMEOUT_MS;
    for (let tries = 1; ; tries++) {
      try {
        return await attempt();
      } catch (error) {
        if (error instanceof MeshError) throw error;
        const refusal = refusalOf(error);
        const isBusy = refusal?.apiId === 'CONCURRENT_TRANSACTIONS';
        if (!isBusy) this.forget();
        if (!(isBusy || refusal?.canRetry) || this.#isClosed || performance.now() > deadlineMs)
          throw new MeshError('UNAVAILABLE', `Kafka could not ${what}: ${explain(error)}`, {
            cause: error,
          });
        await sleep(backoffMs(Math.ceil(tries / 3), RETRY_MS, RETRY_MS_MAX));
      }
    }
  }

  async toAny<T>(request: KafkaRequest<T>): Promise<T> {
    const addresses = [...this.#known, ...this.#bootstrap];
    return send(await this.#pool('any').getFirstAvailable(addresses), request);
  }

  /** Under ZooKeeper no other broker creates or deletes a topic. Under KRaft this is any broker. */
  async toController<T>(request: KafkaRequest<T>): Promise<T> {
    const { brokers, controllerId } = await this.brokerMetadata();
    const controller = brokers.find(({ nodeId }) => nodeId === controllerId);
    if (!controller) throw retriable('NOT_CONTROLLER');
    return this.to('any', controller, request);
  }

  /** The brokers, without any topic. */
  brokerMetadata(): Promise<metadataV12.MetadataResponse> {
    return this.toAny((connection) => metadataV12.api.async(connection, [], false, false));
  }

  async to<T>(pool: string, address: Address, request: KafkaRequest<T>): Promise<T> {
    return send(await this.#pool(pool).get(address), request);
  }

  async leaderOf({ topic, partition }: BrokerPlace): Promise<Address> {
    const found = await this.describe(topic.name);
    const leader = found?.id === topic.id ? found.leaders[partition] : undefined;
    if (leader) return leader;
    this.forgetTopic(topic.name);
    // What has just been created or deleted may not have reached this broker yet.
    if (!found) throw retriable('UNKNOWN_TOPIC_OR_PARTITION');
    throw retriable(
      found.id === topic.id
        ? 'LEADER_NOT_AVAILABLE'
        : 'it was deleted and created again; delete the topic in the mesh too',
    );
  }

  async coordinatorOf(transactionalId: string): Promise<Address> {
    const known = this.#coordinators.get(transactionalId);
    if (known) return known;
    const { coordinators } = await this.toAny((connection) =>
      findCoordinatorV4.api.async(connection, TRANSACTION_KEY, [transactionalId]),
    );
    const { host, port } = coordinators[0] as Address;
    this.#coordinators.set(transactionalId, { host, port });
    return { host, port };
  }

  /** Undefined if there is no such topic. The answer is kept for a while, or until a request fails. */
  describe(name: string): Promise<TopicMetadata | undefined> {
    return entryOf(this.#topics, name, () => {
      const asking = this.#askAbout(name);
      asking.catch(() => this.#topics.delete(name));
      return asking;
    });
  }

  forgetTopic(name: string): void {
    this.#topics.delete(name);
  }

  forget(): void {
    this.#topics.clear();
    this.#coordinators.clear();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#expiry);
    await Promise.allSettled(Array.from(this.#pools.values(), (pool) => pool.close()));
  }

  #pool(name: string): ConnectionPool {
    if (this.#isClosed) throw new MeshError('UNAVAILABLE', 'this node is stopping; try again');
    return entryOf(this.#pools, name, () => {
      const pool = new ConnectionPool('actormesh', this.#options);
      // The pool hears only a connection's first error, and a second would end the process.
      return pool.on('connecting', ({ connection }) => connection.on('error', ignore));
    });
  }

  async #askAbout(name: string): Promise<TopicMetadata | undefined> {
    const answer = await this.toAny((connection) =>
      metadataV12.api.async(connection, [name], false, false).catch(despiteLeaders),
    ).catch(ignoreRefusal('UNKNOWN_TOPIC_OR_PARTITION'));
    if (!answer) return undefined;
    const { brokers, topics } = answer;
    this.#known = brokers.map(({ host, port }) => ({ host, port }));
    const [{ topicId: id, partitions }] = topics as [(typeof topics)[number]];
    const leaders = partitions
      .toSorted((a, b) => a.partitionIndex - b.partitionIndex)
      .map(({ leaderId }) => brokers.find(({ nodeId }) => nodeId === leaderId));
    return { id, leaders };
  }
}

/** One partition without a leader must not make the others unusable. */
function despiteLeaders(error: unknown): metadataV12.MetadataResponse {
  const { response } = error as { response?: metadataV12.MetadataResponse };
  if (response?.topics[0]?.errorCode === 0) return response;
  throw error;
}

/** After a time-out the client loses its place in the connection's answers, so that must go. */
async function send<T>(connection: Connection, request: KafkaRequest<T>): Promise<T> {
  try {
    return await request(connection);
  } catch (error) {
    if (error instanceof TimeoutError) connection.socket.destroy();
    throw error;
  }
}
