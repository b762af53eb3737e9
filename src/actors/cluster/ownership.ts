import { ignore, settlesWithin } from '../../lib/async.js';
import { Alarm, type Clock } from '../../lib/clock.js';
import { range } from '../../lib/collections.js';
import { causeOf, type Logger } from '../../lib/logger.js';
import { hasCode } from '../../model/errors.js';
import type { Meter } from '../../observability/meter.js';
import { defineFormat, UNREADABLE } from '../../storage/ports/format.js';
import type { MetaChange, MetaStore } from '../../storage/ports/index.js';
import type { Peer } from '../../transport/peer.js';
import type { WorkerService } from '../threads/services.js';
import type { Membership } from './membership.js';
import { placeShards } from './placement.js';

const PREFIX = 'shard/';
const RETRY_MS = 250;
/** Shards that are handed off at a time. Each pauses until its new owner has it, so a few keep the pauses short. */
const HAND_OFFS_MAX = 4;

export interface ShardOwner {
  readonly node: string;
  /** Null once that node has given the shard up. */
  readonly processId: string | null;
  readonly worker: number;
  readonly epoch: number;
}

const ownerFormat = defineFormat<Omit<ShardOwner, 'processId'> & { boot: string | null }>(
  "a shard's owner",
  1,
);

type Worker = Peer<WorkerService>;

/** When a shard is to be looked at again after a step. */
type NextStep = 'at once' | 'after a pause';

interface ShardView {
  readonly shard: number;
  owner?: ShardOwner;
  revision: number;
  /** Set while one of this node's workers runs the shard. */
  held?: { readonly worker: Worker; readonly epoch: number; fenced: boolean };
  /** A step is under way; a shard takes one at a time. */
  busy: boolean;
}

interface OwnershipOptions {
  readonly shards: number;
  readonly meta: MetaStore;
  readonly membership: Membership;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly meter: Meter;
  readonly workerAt: (index: number) => Worker | undefined;
  readonly onChange: () => void;
}

/**
 * Moves this node towards holding exactly the shards that placement gives it. Each takeover
 * gets a new epoch, by compare-and-set. Two nodes may both believe that they hold a shard;
 * storage then accepts only the writes of the later epoch.
 */
export class Ownership {
  readonly #options: OwnershipOptions;
  readonly #views: ShardView[];
  readonly #retry: Alarm;
  #placement: (string | undefined)[] | undefined;
  #liveProcessIds = new Set<string>();
  #handOffs = 0;
  #stopWatching: (() => void) | undefined;

  constructor(options: OwnershipOptions) {
    this.#options = options;
    this.#views = range(options.shards).map((shard) => ({ shard, revision: 0, busy: false }));
    this.#retry = new Alarm(options.clock, () => this.review());
  }

  async start(): Promise<void> {
    const { meta, membership } = this.#options;
    this.#stopWatching = await meta.watch(PREFIX, (change) => this.#observe(change));
    membership.events.on('change', () => this.review());
    this.review();
  }

  stop(): void {
    this.#stopWatching?.();
    this.#stopWatching = undefined;
    this.#retry.clear();
  }

  /** The worker of this node that runs the shard, if one does. */
  workerOf(shard: number): Worker | undefined {
    return this.#views[shard]?.held?.worker;
  }

  ownerOf(shard: number): ShardOwner | undefined {
    return this.#views[shard]?.owner;
  }

  /** Whether this node holds the shards that it should, and no others. */
  get isSettled(): boolean {
    const { id } = this.#options.membership.self;
    return this.#views.every(
      ({ shard, held, busy }) =>
        !busy && this.#placement && (this.#placement[shard] === id) === (held !== undefined),
    );
  }

  onFenced(shard: number, epoch: number): void {
    const view = this.#views[shard];
    if (view?.held?.epoch !== epoch) return;
    view.held.fenced = true;
    this.#advance(view);
  }

  /** Looks at every shard again, after a change in the members or in this node's workers. */
  review(): void {
    const { membership, shards } = this.#options;
    const members = membership.members();
    const names = members.filter(({ state }) => state === 'active').map(({ id }) => id);
    this.#liveProcessIds = new Set(members.map(({ processId }) => processId));
    this.#placement = membership.canDetectFailures ? placeShards(names, shards) : undefined;
    for (const view of this.#views) this.#advance(view);
    this.#options.onChange();
  }

  #observe({ key, value, revision }: MetaChange): void {
    const view = this.#views[Number(key.slice(PREFIX.length))];
    if (!view || !value || revision <= view.revision) return;
    const { boot: processId, ...owner } = ownerFormat.decode(value);
    view.owner = { ...owner, processId };
    view.revision = revision;
    this.#advance(view);
    this.#options.onChange();
  }

  #advance(view: ShardView): void {
    const step = view.busy || !this.#stopWatching ? undefined : this.#nextStep(view);
    if (!step) return;
    const { clock, logger, onChange } = this.#options;
    view.busy = true;
    step().then(
      (next) => {
        view.busy = false;
        if (next === 'at once') this.#advance(view);
        else this.#retryBy(clock.now() + RETRY_MS);
        onChange();
      },
      (error: unknown) => {
        const level = hasCode(error, ...UNREADABLE) ? 'error' : 'debug';
        logger[level]({ shard: view.shard, cause: causeOf(error) }, 'cannot move a shard yet');
        view.busy = false;
        this.#retryBy(clock.now() + RETRY_MS);
      },
    );
  }

  #retryBy(atMs: number): void {
    if (this.#stopWatching) this.#retry.ringBy(atMs);
  }

  #nextStep(view: ShardView): (() => Promise<NextStep>) | undefined {
    const { membership, workerAt } = this.#options;
    const { self } = membership;
    const { shard, owner, held } = view;
    const index = shard % self.workers;
    const worker = workerAt(index);
    const isWanted = this.#placement && this.#placement[shard] === self.id;

    if (held) {
      const isLost = held.fenced || held.worker !== worker || (owner?.epoch ?? 0) > held.epoch;
      if (isLost) return () => this.#dropLost(view, held.worker);
      const mayHandOff = isWanted === false && this.#handOffs < HAND_OFFS_MAX;
      return mayHandOff ? () => this.#handOff(view, held.worker) : undefined;
    }
    if (owner?.processId === self.processId && isWanted === false) {
      return () => this.#vacate(view);
    }
    const isFree =
      !owner?.processId ||
      owner.processId === self.processId ||
      !this.#liveProcessIds.has(owner.processId);
    return isWanted && isFree && worker ? () => this.#take(view, worker, index) : undefined;
  }

  async #take(view: ShardView, worker: Worker, index: number): Promise<NextStep> {
    const { id, processId } = this.#options.membership.self;
    const epoch = (view.owner?.epoch ?? 0) + 1;
    const wasAnothers = view.owner !== undefined && view.owner.node !== id;
    if (!(await this.#record(view, { node: id, processId, worker: index, epoch })))
      return 'after a pause';
    if (wasAnothers) this.#options.meter.count('shard_takeovers', {});
    worker.tell('acquire', view.shard, epoch);
    view.held = { worker, epoch, fenced: false };
    return 'at once';
  }

  async #dropLost(view: ShardView, worker: Worker): Promise<NextStep> {
    view.held = undefined;
    // Its old actors may be waiting for the shard's next owner, and its new epoch shuts them out anyway.
    await settlesWithin(this.#options.clock, RETRY_MS, worker.call('release', view.shard));
    // Nodes that each count the other as dead would take it back and forth as fast as storage can.
    const { owner } = view;
    const isAnothers =
      !!owner?.processId && owner.processId !== this.#options.membership.self.processId;
    return isAnothers ? 'after a pause' : 'at once';
  }

  async #handOff(view: ShardView, worker: Worker): Promise<NextStep> {
    this.#handOffs += 1;
    try {
      // Messages still reach the shard meanwhile, since its actors may be waiting for each other.
      await worker.call('release', view.shard).catch(ignore);
      view.held = undefined;
      this.#options.meter.count('shard_handoffs', {});
      return await this.#vacate(view);
    } finally {
      this.#handOffs -= 1;
      for (const other of this.#views) this.#advance(other);
    }
  }

  /** Tells the other nodes that the shard is free, if it is recorded as ours. */
  async #vacate(view: ShardView): Promise<NextStep> {
    const { owner } = view;
    if (owner?.processId !== this.#options.membership.self.processId) return 'at once';
    return (await this.#record(view, { ...owner, processId: null })) ? 'at once' : 'after a pause';
  }

  /** Resolves to false if another node wrote first. */
  async #record(view: ShardView, owner: ShardOwner): Promise<boolean> {
    const { meta } = this.#options;
    const key = `${PREFIX}${view.shard}`;
    const { revision } = view;
    const { processId: boot, ...rest } = owner;
    const value = ownerFormat.encode({ ...rest, boot });
    const isWritten = await meta.compareAndSet(key, revision, value);
    // A watch is only a hint: it may be late, or have missed the change that we lost to.
    if (view.revision === revision) {
      await meta.sync();
      const entry = await meta.get(key);
      if (entry) this.#observe(entry);
    }
    return isWritten;
  }
}
