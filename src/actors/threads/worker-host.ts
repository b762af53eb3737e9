import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import type { Clock } from '../../lib/clock.js';
import { Semaphore } from '../../lib/concurrency.js';
import { causeOf, type Logger } from '../../lib/logger.js';
import { MeshError } from '../../model/errors.js';
import type { Meter } from '../../observability/meter.js';
import type { BrokerCapabilities } from '../../storage/ports/index.js';
import { Peer, type PeerLink } from '../../transport/peer.js';
import type { ActorDependencies, ActorKind } from '../runtime/actor.js';
import { type Address, type Ask, type Send, shardOf } from '../runtime/address.js';
import { moved } from '../runtime/cell.js';
import { IdleActors } from '../runtime/idle-actors.js';
import type { DurableMessage, Mailed } from '../runtime/mail.js';
import { type EventLoop, nodeEventLoop, Scheduler } from '../runtime/scheduler.js';
import { Shard, type ShardOptions } from '../runtime/shard.js';
import { ReadSlots } from './read-slots.js';
import { remoteStorage, type WorkerStorage } from './remote-storage.js';
import { createShortcut } from './router.js';
import type {
  ClusterView,
  NodeAnswer,
  NodeService,
  NodeView,
  ShardService,
  WorkerService,
} from './services.js';
import { type Generations, isAliveAmong, workerIdOf } from './worker-id.js';
import { workerLost, type WorkerPlace } from './worker-slot.js';

/** Actors that a worker wakes from its shards' indexes at a time. */
const WAKING_MAX = 128;

export interface WorkerHostOptions extends WorkerPlace, Pick<ShardOptions, 'scanIntervalMs'> {
  /** To the node's main thread. */
  readonly link: PeerLink;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly meter: Meter;
  /** Only a simulation has another than Node's. */
  readonly eventLoop?: EventLoop;
  readonly processId: string;
  /** How many the node has. */
  readonly workers: number;
  readonly askTimeoutMs: number;
  /** This worker's part of the node's limit, if there is one. */
  readonly idleActorsMax?: number;
  /** The same number as the node has. */
  readonly shards?: number;
  /** Those of the node's broker, if it has one. */
  readonly broker?: BrokerCapabilities;
  /** Gets the storage that calls the main thread, and returns the one to use. */
  readonly wrapStorage?: (storage: WorkerStorage) => WorkerStorage;
}

/** Puts a question to all live nodes, this one included. Those that fail or are slow are left out. */
export type QueryNodes<Question, T> = (question: Question) => Promise<NodeAnswer<T>[]>;

/** The actor runtime of one worker: it runs the shards that it is given, and reaches any actor. */
export class WorkerHost {
  readonly ask: Ask;
  readonly storage: WorkerStorage;
  readonly workerId: string;
  readonly #options: WorkerHostOptions;
  readonly #node: Peer<NodeService>;
  readonly #scheduler: Scheduler;
  readonly #shards = new Map<number, Shard>();
  /** By their index. */
  readonly #siblings = new Map<number, { id: string; peer: Peer<ShardService> }>();
  readonly #answerers = new Map<string, (question: never) => unknown>();
  #shardOptions: ShardOptions | undefined;
  #liveProcesses: ReadonlyMap<string, Generations>;
  #heldShards: ReadonlySet<number> = new Set();

  constructor(options: WorkerHostOptions) {
    const { link, clock, processId, index, generation } = options;
    const node = new Peer<NodeService>(link);
    this.workerId = workerIdOf(processId, index, generation);
    this.#options = options;
    this.#node = node;
    this.#liveProcesses = new Map([[processId, []]]);
    this.#scheduler = new Scheduler(clock, options.eventLoop ?? nodeEventLoop);
    const remote = remoteStorage(node, options.broker, this.#scheduler, new ReadSlots(clock));
    this.storage = options.wrapStorage?.(remote.storage) ?? remote.storage;
    const viaMain: Send = (...args) => node.call('ask', ...args);
    this.ask = createShortcut(options, this.#deliverWithinNode, viaMain) as Ask;
    node.serve<WorkerService>(
      {
        ping: () => undefined,
        follow: (view) => this.#follow(view),
        acquire: (shard, epoch) => this.#acquire(shard, epoch),
        release: async (shard) => {
          const closing = this.#shards.get(shard);
          await closing?.close();
          // One that was lost may have been acquired again meanwhile.
          if (this.#shards.get(shard) === closing) this.#shards.delete(shard);
        },
        deliver: this.#deliver,
        query: (name, question) => this.#answer(name, question),
        metaChanged: remote.metaChanged,
      },
      this.#logBug,
    );
  }

  /** The addresses of the actors and shards that are at work. It looks at each, so it is for tests. */
  get working(): string[] {
    return [...this.#shards.values()].flatMap(({ working }) => working);
  }

  /** From now on the node gives this worker shards. */
  run(kinds: readonly ActorKind[]): void {
    const { clock, logger, meter, processId, askTimeoutMs, idleActorsMax } = this.#options;
    const { storage, ask } = this;
    const node = this.#node;
    const isAlive = (id: string) => id === this.workerId || isAliveAmong(this.#liveProcesses, id);
    const deps: ActorDependencies = { clock, logger, meter, storage, ask, isAlive, processId };
    this.#shardOptions = {
      kinds,
      deps,
      askTimeoutMs,
      scanIntervalMs: this.#options.scanIntervalMs,
      scheduler: this.#scheduler,
      idleActors: new IdleActors(idleActorsMax ?? Infinity, deps),
      waking: new Semaphore(WAKING_MAX),
      post: (...args) => node.call('post', ...args),
      onFenced: (shard, epoch) => node.tell('fenced', shard, epoch),
      onEscalated: (actor) => node.tell('escalate', actor),
    };
    node.tell('ready');
  }

  /** Takes a link to another worker of this node. Without one, messages go by the main thread. */
  connect({ index, generation }: WorkerPlace, link: PeerLink): void {
    const peer = new Peer<ShardService>(link);
    peer.serve<ShardService>({ deliver: this.#deliver }, this.#logBug);
    this.#siblings.get(index)?.peer.close(workerLost());
    this.#siblings.set(index, { id: workerIdOf(this.#options.processId, index, generation), peer });
  }

  /** Whether the actor is on one of this node's workers at the moment. */
  isLocal(address: string): boolean {
    return this.#heldShards.has(shardOf(address, this.#options.shards));
  }

  /** Sends a durable message. Resolves once it is on this node's disk; it takes effect once. */
  mail<Body>(target: Address<Mailed<Body>>, body: DurableMessage<Body>['body']): Promise<void> {
    return this.#node.call('mail', target, body);
  }

  /**
   * Says how this worker answers a question for the nodes, and returns the function that asks it.
   * Every worker of a node is asked, and one answers for all. The name is on the wire.
   */
  defineQuery<Question, T>(
    name: string,
    answer: (question: Question) => T | Promise<T>,
  ): QueryNodes<Question, T> {
    this.#answerers.set(name, answer);
    return (question) => this.#node.call('queryNodes', name, question) as Promise<NodeAnswer<T>[]>;
  }

  describe(): Promise<ClusterView> {
    return this.#node.call('describe');
  }

  /** Moves all shards and mail off a node, which goes on serving requests until it is stopped. */
  drain(node: string): Promise<void> {
    return this.#node.call('drain', node);
  }

  readonly #deliver = (address: string, name: string, message: unknown): Promise<unknown> =>
    this.#shards.get(shardOf(address, this.#options.shards))?.receive(address, name, message) ??
    Promise.reject(moved());

  readonly #deliverWithinNode = (address: string, name: string, message: unknown) => {
    const shard = shardOf(address, this.#options.shards);
    const own = this.#shards.get(shard);
    if (own || !this.#heldShards.has(shard)) return own?.receive(address, name, message);
    return this.#siblings
      .get(shard % this.#options.workers)
      ?.peer.call('deliver', address, name, message);
  };

  readonly #logBug = (error: unknown) =>
    this.#options.logger.error({ cause: causeOf(error) }, 'a worker call failed');

  #acquire(shard: number, epoch: number): void {
    assert(this.#shardOptions, 'a worker gets shards only once it runs');
    this.#shards.set(shard, new Shard(shard, epoch, this.#shardOptions));
  }

  #answer(name: string, question: unknown): unknown {
    const answer = this.#answerers.get(name);
    if (answer) return answer(question as never);
    throw new MeshError('UNAVAILABLE', `this node cannot answer ${name}`);
  }

  #follow({ liveProcesses, heldShards }: NodeView): void {
    this.#heldShards = new Set(heldShards);
    const live = new Map(liveProcesses);
    if (isDeepStrictEqual(live, this.#liveProcesses)) return;
    this.#liveProcesses = live;
    for (const [index, { id, peer }] of this.#siblings) {
      if (isAliveAmong(live, id)) continue;
      this.#siblings.delete(index);
      peer.close(workerLost());
    }
    for (const shard of this.#shards.values()) shard.pokeAll();
  }
}
