import type { Clock } from '../../lib/clock.js';
import { Semaphore } from '../../lib/concurrency.js';
import { causeOf, type LogFields, type Logger, type LogLevel } from '../../lib/logger.js';
import type { Meter } from '../../observability/meter.js';
import type { BrokerCapabilities } from '../../storage/ports/index.js';
import { Peer, type PeerLink } from '../../transport/peer.js';
import type { ActorKind, ActorDependencies } from '../runtime/actor.js';
import { type Ask, type Send, shardOf } from '../runtime/address.js';
import { moved } from '../runtime/cell.js';
import { IdleActors } from '../runtime/idle-actors.js';
import { type EventLoop, nodeEventLoop, Scheduler } from '../runtime/scheduler.js';
import { Shard, type ShardOptions } from '../runtime/shard.js';
import { ReadSlots } from './read-slots.js';
import { remoteStorage } from './remote-storage.js';
import type { NodeService, WorkerService } from './services.js';

/** Actors that a worker wakes from its shards' indexes at a time. */
const WAKING_MAX = 128;

interface WorkerHostOptions {
  /** To the node's main thread. */
  readonly link: PeerLink;
  readonly clock: Clock;
  /** Only a simulation has another than Node's. */
  readonly eventLoop?: EventLoop;
  readonly processId: string;
  readonly askTimeoutMs: number;
  /** This worker's part of the node's limit, if there is one. */
  readonly idleActorsMax?: number;
  /** The same number as the node has. */
  readonly shards?: number;
  /** Those of the node's broker, if it has one. */
  readonly broker?: BrokerCapabilities;
  readonly createKinds: (deps: ActorDependencies) => readonly ActorKind[];
}

/** The whole of a worker: it hosts the shards that its node gives it. */
export function hostShards(options: WorkerHostOptions): void {
  const { link, clock, processId, askTimeoutMs, createKinds } = options;
  const node = new Peer<NodeService>(link);
  const scheduler = new Scheduler(clock, options.eventLoop ?? nodeEventLoop);
  const { storage, metaChanged } = remoteStorage(
    node,
    options.broker,
    scheduler,
    new ReadSlots(clock),
  );
  const shards = new Map<number, Shard>();
  let liveProcessIds = new Set([processId]);

  const logAt = (level: LogLevel) => (fields: LogFields, message: string) =>
    node.tell('log', level, fields, message);
  const logger: Logger = {
    debug: logAt('debug'),
    info: logAt('info'),
    warn: logAt('warn'),
    error: logAt('error'),
  };
  const send: Send = (...args) => node.call('ask', ...args);
  const meter: Meter = {
    count: (name, labels, amount = 1) => node.tell('count', name, labels, amount),
    time: (name, labels, ms) => node.tell('time', name, labels, ms),
    span: (span) => node.tell('span', span),
  };
  const noticeListeners: ((notice: unknown) => void)[] = [];
  const deps: ActorDependencies = {
    clock,
    logger,
    meter,
    storage,
    ask: send as Ask,
    isAlive: (other) => liveProcessIds.has(other),
    processId,
    onNotice: (listener) => void noticeListeners.push(listener),
  };

  const shardOptions: ShardOptions = {
    kinds: createKinds(deps),
    deps,
    askTimeoutMs,
    scheduler,
    idleActors: new IdleActors(options.idleActorsMax ?? Infinity, deps),
    waking: new Semaphore(WAKING_MAX),
    post: (...args) => node.call('post', ...args),
    onFenced: (shard, epoch) => node.tell('fenced', shard, epoch),
    onEscalated: (actor) => node.tell('escalate', actor),
  };

  const service: WorkerService = {
    ping(processIds) {
      const hasChanged =
        processIds.length !== liveProcessIds.size ||
        processIds.some((live) => !liveProcessIds.has(live));
      liveProcessIds = new Set(processIds);
      if (hasChanged) for (const shard of shards.values()) shard.pokeAll();
    },
    notice(notice) {
      for (const listener of noticeListeners) listener(notice);
    },
    acquire: (shard, epoch) => void shards.set(shard, new Shard(shard, epoch, shardOptions)),
    async release(shard) {
      await shards.get(shard)?.close();
      shards.delete(shard);
    },
    deliver(address, name, message) {
      const shard = shards.get(shardOf(address, options.shards));
      return shard ? shard.receive(address, name, message) : Promise.reject(moved());
    },
    metaChanged,
  };
  node.serve(service, (error) => logger.error({ cause: causeOf(error) }, 'a worker call failed'));
}
