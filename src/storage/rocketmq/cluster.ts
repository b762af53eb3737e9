import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { backoffMs } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { MeshError } from '../../model/errors.js';
import { REQUEST, NOT_DURABLE, RESPONSE } from './codes.js';
import { type RemotingResponse, RemotingConnection, type RemotingRequest } from './connection.js';
import type { RocketMqSettings } from './settings.js';

/** How long an answer of "not now" is tried again. */
const RETRY_TIMEOUT_MS = 5000;
/** The usual "not now" is a message that is stored but not yet in its queue, for about this long. */
const RETRY_MS = 2;
const RETRY_MS_MAX = 200;
const REMARK_LENGTH_MAX = 300;

/** Makes `withRetries` try again. */
export class RetriableError extends Error {}

const brokerList = z.object({
  brokerAddrTable: z.record(
    z.string(),
    z.object({ cluster: z.string(), brokerAddrs: z.record(z.string(), z.string()) }),
  ),
});

export interface BrokerGroup {
  readonly name: string;
  readonly cluster: string;
  /** Undefined while only its replicas are up. */
  readonly master: string | undefined;
}

/** RocketMQ's JSON leaves the quotes off keys that are numbers. */
export function bodyOf<Schema extends z.ZodType>({ body }: RemotingResponse, schema: Schema) {
  const json = body
    .toString()
    .replace(/"(?:[^"\\]|\\.)*"|(\d+):/g, (all, key?: string) => (key ? `"${key}":` : all));
  return schema.parse(JSON.parse(json));
}

export function offsetIn({ extFields }: RemotingResponse, name: string): number {
  const offset = Number(extFields?.[name]);
  // An empty queue of batches starts at -1.
  if (Number.isSafeInteger(offset)) return Math.max(0, offset);
  throw new Error(`its answer has no ${name}`);
}

/** The connections to one RocketMQ's name servers and brokers, and where those brokers are. */
export class RocketMqCluster {
  readonly settings: RocketMqSettings;
  readonly #connections = new Map<string, RemotingConnection>();
  /** The one that answered last comes first. */
  #nameServers: readonly string[];
  #brokers: Promise<BrokerGroup[]> | undefined;
  #isClosed = false;

  constructor(settings: RocketMqSettings) {
    this.settings = settings;
    this.#nameServers = settings.nameServers;
  }

  /** Tries again while that is safe and may help. Any failure is a MeshError. */
  async withRetries<T>(what: string, attempt: () => Promise<T>): Promise<T> {
    const deadlineMs = performance.now() + RETRY_TIMEOUT_MS;
    for (let tries = 1; ; tries++) {
      try {
        return await attempt();
      } catch (cause) {
        if (cause instanceof MeshError) throw cause;
        if (!(cause instanceof RetriableError) || performance.now() > deadlineMs) {
          const message = `RocketMQ could not ${what}: ${messageOf(cause)}`;
          throw new MeshError('UNAVAILABLE', message, { cause });
        }
        await sleep(backoffMs(tries, RETRY_MS, RETRY_MS_MAX));
      }
    }
  }

  /** Fails unless the answer is a success, or has one of the expected codes. */
  async to(
    address: string,
    request: RemotingRequest,
    ...expected: number[]
  ): Promise<RemotingResponse> {
    if (this.#isClosed) throw new MeshError('UNAVAILABLE', 'this node is stopping; try again');
    let connection = this.#connections.get(address);
    if (!connection?.isOpen)
      this.#connections.set(address, (connection = new RemotingConnection(address, this.settings)));
    const response = await connection.send(request);
    const { code, remark } = response;
    if (code === RESPONSE.ok || expected.includes(code)) return response;
    const reason = NOT_DURABLE[code] ?? `${remark?.slice(0, REMARK_LENGTH_MAX) ?? ''} (${code})`;
    // A busy server has turned the request away without looking at it.
    throw code === RESPONSE.busy ? new RetriableError(reason) : new Error(reason);
  }

  async toNameServer(request: RemotingRequest, ...expected: number[]): Promise<RemotingResponse> {
    let failure: unknown;
    for (const address of this.#nameServers) {
      try {
        const response = await this.to(address, request, ...expected);
        this.#nameServers = [...new Set([address, ...this.#nameServers])];
        return response;
      } catch (error) {
        failure = error;
      }
    }
    throw failure;
  }

  /** To the master of that name. After a failure it is looked up again, since it may have moved. */
  async toBroker(
    name: string,
    request: RemotingRequest,
    ...expected: number[]
  ): Promise<RemotingResponse> {
    const masterIn = (groups: BrokerGroup[]) => groups.find((one) => one.name === name)?.master;
    try {
      const master = masterIn(await (this.#brokers ??= this.brokers()));
      if (!master) throw new Error(`the name server knows no master of ${name}`);
      return await this.to(master, request, ...expected);
    } catch (error) {
      this.#brokers = undefined;
      throw error;
    }
  }

  /** Those that are registered now, in the order of their names. */
  async brokers(): Promise<BrokerGroup[]> {
    const { brokerAddrTable } = bodyOf(
      await this.toNameServer({ code: REQUEST.brokers }),
      brokerList,
    );
    const groups = Object.entries(brokerAddrTable)
      .map(([name, { cluster, brokerAddrs }]) => ({ name, cluster, master: brokerAddrs[0] }))
      .sort((a, b) => (a.name < b.name ? -1 : 1));
    this.#brokers = Promise.resolve(groups);
    return groups;
  }

  close(): void {
    this.#isClosed = true;
    for (const connection of this.#connections.values()) connection.close();
  }
}
