import { Condition, deferred, settlesWithin } from '../../model/async.js';
import type { Clock } from '../../model/clock.js';
import { range } from '../../model/collections.js';
import { hasCode, MeshError } from '../../model/errors.js';
import type { Logger } from '../../model/logger.js';
import type { Storage } from '../../storage/ports/index.js';
import { type Address, type Ask, type Send, shardOf, SHARDS } from './address.js';
import { Courier } from './courier.js';
import type { Letter, Mailed } from './mail.js';
import type { Member, Membership } from './membership.js';
import { Ownership, type ShardOwner } from './ownership.js';
import { type SpawnWorker, WorkerSlot } from './worker-slot.js';

/** Messages that wait for their shards to get owners. Past it: 429. */
const UNROUTED_MESSAGES_MAX = 10_000;

export interface NodeOptions {
  readonly membership: Membership;
  readonly storage: Storage;
  readonly spawn: SpawnWorker;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly askTimeoutMs: number;
  readonly stuckAfterMs: number;
}

export interface ClusterView {
  readonly nodes: readonly Member[];
  readonly shards: readonly (Omit<ShardOwner, 'boot'> & { shard: number })[];
}

/** The actor runtime of one process: its workers, the shards on them, and the way to any actor. */
export class ActorNode {
  readonly #options: NodeOptions;
  readonly #slots: WorkerSlot[];
  readonly #ownership: Ownership;
  readonly #courier: Courier;
  readonly #ownersChanged: Condition;
  readonly #failure = deferred<MeshError>();
  #isStopped = false;

  constructor(options: NodeOptions) {
    const { membership, storage, clock, logger } = options;
    this.#options = options;
    this.#ownersChanged = new Condition(clock);
    this.#ownership = new Ownership({
      ...options,
      meta: storage.meta,
      workerAt: (index) => this.#slots[index]?.worker,
      onChange: () => this.#ownersChanged.notify(),
    });
    const { boot, workers } = membership.self;
    this.#courier = new Courier({
      mailbox: storage.mailbox,
      send: this.#send,
      clock,
      logger,
      boot,
    });
    this.#slots = range(workers).map((index) => this.#createSlot(index));
    membership.onChange(() => this.#slots.forEach((slot) => slot.refresh()));
  }

  get boot(): string {
    return this.#options.membership.self.boot;
  }

  /** Resolves if the node can no longer work, and should be stopped. */
  get failed(): Promise<MeshError> {
    return this.#failure.promise;
  }

  /** Resolves once this node holds its shards. */
  async start(): Promise<void> {
    for (const slot of this.#slots) slot.start();
    await this.#ownership.start();
    const failure = await Promise.race([this.#settled(), this.failed]);
    if (failure) throw failure;
    await this.#courier.start();
  }

  /** Lets the actors finish what they were given, gives the shards up and ends the workers. */
  async stop(): Promise<void> {
    const { membership, clock, askTimeoutMs } = this.#options;
    await settlesWithin(clock, askTimeoutMs, this.#courier.stop());
    membership.drain();
    await this.#settled(clock.now() + askTimeoutMs);
    this.#ownership.stop();
    this.#isStopped = true;
    this.#ownersChanged.notify();
    await Promise.all(this.#slots.map((slot) => slot.stop()));
  }

  readonly #send: Send = (address, name, message, waitMs = 0) => {
    const { clock, askTimeoutMs } = this.#options;
    const { promise, resolve, reject } = deferred<unknown>();
    const timeoutMs = askTimeoutMs + waitMs;
    const cancel = clock.after(timeoutMs, () => reject(timedOut(timeoutMs)));
    this.#route(address, name, message, clock.now() + timeoutMs)
      .finally(cancel)
      .then(resolve, reject);
    return promise;
  };

  readonly ask = this.#send as Ask;

  /** Sends a durable message. Resolves once it is on this node's disk; it takes effect once. */
  mail<Body>(target: Address<Mailed<Body>>, body: Letter<Body>['body']): Promise<void> {
    return this.#courier.mail(target, body);
  }

  describe(): ClusterView {
    const shards = range(SHARDS).flatMap((shard) => {
      const owner = this.#ownership.ownerOf(shard);
      return owner?.boot
        ? { shard, node: owner.node, worker: owner.worker, epoch: owner.epoch }
        : [];
    });
    return { nodes: [this.#options.membership.self], shards };
  }

  /** MOVED means that the message had no effect, so only then is it safe to send it again. */
  async #route(address: string, name: string, message: unknown, deadlineMs: number) {
    const shard = shardOf(address);
    for (let refusedBy; this.#options.clock.now() < deadlineMs && !this.#isStopped;) {
      const worker = this.#ownership.workerOf(shard);
      if (worker && worker !== refusedBy) {
        try {
          return await worker.call('deliver', address, name, message);
        } catch (error) {
          if (!hasCode(error, 'MOVED')) throw error;
          refusedBy = worker;
        }
      } else if (this.#ownersChanged.waiting < UNROUTED_MESSAGES_MAX) {
        await this.#ownersChanged.wait(Math.min(deadlineMs, this.#options.clock.now() + 100));
        refusedBy = undefined;
      } else {
        throw new MeshError('OVERLOADED', 'too many requests are waiting; slow down');
      }
    }
    throw new MeshError('UNAVAILABLE', 'this data has no owner at the moment; try again');
  }

  async #settled(deadlineMs = Infinity): Promise<undefined> {
    while (
      !this.#ownership.isSettled &&
      !this.#isStopped &&
      this.#options.clock.now() < deadlineMs
    ) {
      await this.#ownersChanged.wait(deadlineMs);
    }
  }

  #createSlot(index: number): WorkerSlot {
    return new WorkerSlot({
      ...this.#options,
      index,
      service: {
        ask: this.#send,
        post: (letters) => this.#courier.post(letters),
        fenced: (shard, epoch) => this.#ownership.onFenced(shard, epoch),
      },
      liveBoots: () => this.#options.membership.liveBoots(),
      onReady: () => this.#ownership.review(),
      onLost: () => this.#ownership.review(),
      onEscalated: this.#failure.resolve,
    });
  }
}

function timedOut(timeoutMs: number): MeshError {
  return new MeshError(
    'UNAVAILABLE',
    `no answer within ${timeoutMs} ms; the request may still take effect, and is safe to repeat`,
  );
}
