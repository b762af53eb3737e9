import { isDeepStrictEqual } from 'node:util';
import { ignore } from '../../../lib/async.js';
import { entryOf } from '../../../lib/collections.js';
import { Throttle } from '../../../lib/throttle.js';
import { hasCode, MeshError } from '../../../model/errors.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { Actor, ActorContext, Handlers, TurnEnd } from '../../runtime/actor.js';
import { ActorClock } from '../../runtime/actor-clock.js';
import type { Catalog } from '../catalog.js';
import { Allocation } from './allocation.js';
import { Buckets } from './buckets.js';
import { Lines } from './lines.js';
import {
  type DeliveryLimits,
  keyOf,
  type LimiterProtocol,
  type PermitRequest,
  type Permits,
} from './protocol.js';
import { Slots } from './slots.js';

type Partition = PermitRequest['partition'];

/** The limits that the rest of its state is about. */
const limitsFormat = defineFormat<DeliveryLimits>("a limiter's limits", 1);
const LIMITS_KEY = 'limits';
const NO_LIMITS: DeliveryLimits = { rateLimit: null, concurrencyLimit: null };
/** While slots are short, a partition that has held some for this long in silence is asked for a report. */
const SILENCE_MS = 5000;
/** It is woken this long after its state could be cleared, or after its subscription may have gone. */
const CLEAN_UP_MS = 3_600_000;

/**
 * The rate and concurrency limits of one subscription, for all its partitions together. A partition
 * leases an event only with a permit from here. What has been given out is stored before the answer,
 * so neither a crash nor a hand-off gives out more.
 */
export class Limiter implements Actor<LimiterProtocol> {
  readonly #context: ActorContext;
  readonly #catalog: Catalog;
  readonly #clock: ActorClock;
  readonly #throttle = new Throttle(SILENCE_MS);
  #limits = NO_LIMITS;
  #buckets: Buckets | undefined;
  #slots: Slots | undefined;
  #lines = { rateLimit: new Lines<Partition>(), concurrencyLimit: new Lines<Partition>() };
  /** The holdings as they were at the last look for silent partitions. */
  #seen = new WeakSet<object>();
  /** Those of partitions that have turned out to be gone. */
  readonly #gone: Pick<PermitRequest, 'partition' | 'epoch' | 'serial'>[] = [];

  constructor(context: ActorContext, catalog: Catalog) {
    this.#context = context;
    this.#catalog = catalog;
    this.#clock = new ActorClock(context);
    this.#load(context.state.get(LIMITS_KEY, limitsFormat) ?? NO_LIMITS);
  }

  readonly handlers: Handlers<LimiterProtocol> = {
    acquire: async (request) => {
      if (keyOf(request.limits) !== keyOf(this.#limits)) await this.#followCatalog();
      if (keyOf(request.limits) !== keyOf(this.#limits) || this.#slots?.isOutdated(request))
        throw new MeshError('UNAVAILABLE', 'the request is out of date');
      await this.#buckets?.load([...request.unused, ...request.wanted.map(([value]) => value)]);
      return this.#acquire(request, this.#clock.now());
    },
  };

  async beginTurn(): Promise<void> {
    if (keyOf(this.#defined) !== keyOf(this.#limits)) await this.#followCatalog();
    for (const holding of this.#gone.splice(0))
      if (!this.#slots?.isOutdated(holding)) this.#slots?.hold({ ...holding, held: [] });
  }

  async endTurn(): Promise<TurnEnd> {
    const { state, clock } = this.#context;
    const nowMs = this.#clock.now();
    if (this.#slots) this.#announceFreeSlots(this.#slots, nowMs);
    for (const lines of Object.values(this.#lines)) lines.sweep(nowMs);

    const store = this.#buckets?.store;
    const wakeAtMs = Math.min(
      (await store?.endTurn()) ? 0 : Infinity,
      this.#clock.toSteadyMs(store?.nextExpiry ?? Infinity) + CLEAN_UP_MS,
      this.#slots?.isEmpty === false ? clock.now() + CLEAN_UP_MS : Infinity,
    );
    if (wakeAtMs === Infinity) state.clear();
    else if (!state.has(LIMITS_KEY)) state.set(LIMITS_KEY, limitsFormat, this.#limits);
    return { wakeAtMs };
  }

  dispose(): void {
    this.#buckets?.store.dispose();
  }

  get #defined(): DeliveryLimits {
    const { tenant, id } = this.#context;
    const { rateLimit, concurrencyLimit } =
      this.#catalog.subscriptionByIncarnation(tenant, id)?.options ?? NO_LIMITS;
    return { rateLimit, concurrencyLimit };
  }

  /** Another rate starts with full buckets. Slots that are counted by another attribute are reported anew. */
  async #followCatalog(): Promise<void> {
    await this.#catalog.fresh();
    const [before, limits] = [this.#limits, this.#defined];
    if (keyOf(limits) === keyOf(before)) return;
    if (!isDeepStrictEqual(limits.rateLimit, before.rateLimit)) {
      await this.#buckets?.store.destroy();
      this.#buckets = undefined;
    }
    if (!limits.concurrencyLimit || limits.concurrencyLimit.by !== before.concurrencyLimit?.by)
      this.#slots?.clear();
    this.#context.state.delete(LIMITS_KEY);
    this.#load(limits);
  }

  #load(limits: DeliveryLimits): void {
    const context = this.#context;
    const { rateLimit, concurrencyLimit } = limits;
    this.#limits = limits;
    if (rateLimit) this.#buckets ??= new Buckets(context, this.#clock, rateLimit);
    this.#slots = concurrencyLimit ? new Slots(context.state, concurrencyLimit.max) : undefined;
    this.#lines = { rateLimit: new Lines(), concurrencyLimit: new Lines() };
  }

  #acquire(request: PermitRequest, nowMs: number): Permits {
    const { partition, wanted, max } = request;
    const [buckets, slots] = [this.#buckets, this.#slots];
    for (const value of request.unused) buckets?.refund(value);
    slots?.hold(request);

    const { rateLimit, concurrencyLimit } = this.#lines;
    const ofRate = buckets && new Allocation(buckets, rateLimit, partition, nowMs);
    const ofSlots = slots && new Allocation(slots, concurrencyLimit, partition, nowMs);
    const granted: number[] = [];
    for (const [index, [rateValue, slotValue]] of wanted.entries()) {
      if (ofSlots?.hasRoom(slotValue) === false || ofRate?.hasRoom(rateValue) === false) continue;
      if (granted.length === max) break;
      ofSlots?.take(slotValue);
      ofRate?.take(rateValue);
      granted.push(index);
    }

    for (const [value, count] of ofRate?.taken ?? []) buckets?.take(value, count, nowMs);
    if (ofSlots && granted.length > 0)
      slots.hold({ ...request, held: [...request.held, ...ofSlots.taken] });
    const withoutSlot = ofSlots?.finish('concurrencyLimit') ?? [];
    if (slots && withoutSlot.length > 0) this.#askSilentPartitions(slots);
    return { granted, refusals: [...withoutSlot, ...(ofRate?.finish('rateLimit') ?? [])] };
  }

  #announceFreeSlots(slots: Slots, nowMs: number): void {
    const byPartition = new Map<Partition, string[]>();
    for (const value of slots.freed) {
      const next = this.#lines.concurrencyLimit.call(value, slots.available(value), nowMs);
      for (const partition of next) entryOf(byPartition, partition, () => []).push(value);
    }
    slots.freed.clear();
    for (const [partition, values] of byPartition) this.#tell(partition, values).catch(ignore);
  }

  /** A partition that was deleted, or crashed before it leased, would hold its slots for good. */
  #askSilentPartitions(slots: Slots): void {
    if (!this.#throttle.allows(this.#context.clock.now())) return;
    const holdings = slots.holdings();
    for (const holding of holdings.filter((each) => this.#seen.has(each))) {
      this.#tell(holding.partition, []).catch((error: unknown) => {
        if (!hasCode(error, 'SUBSCRIPTION_NOT_FOUND')) return;
        this.#gone.push(holding);
        this.#context.poke();
      });
    }
    this.#seen = new WeakSet(holdings);
  }

  #tell(partition: Partition, freed: string[]): Promise<void> {
    const { ask, id: subscription } = this.#context;
    return ask(partition, 'reviewPermits', { subscription, freed });
  }
}
