import type { Address, Ask } from '../actors/runtime/address.js';
import type { Catalog } from '../actors/topics/catalog.js';
import type { LeaseHolder } from '../actors/topics/partition/cursor/types.js';
import {
  type Leased,
  partitionAddress,
  type PartitionProtocol,
  type Pull,
  type Rejection,
  type Settlement,
} from '../actors/topics/protocol.js';
import { ignore } from '../lib/async.js';
import { backoffMs, type Clock, sleep } from '../lib/clock.js';
import { formatCursorId, formatDeliveryId } from '../model/delivery-id.js';
import { isTransient } from '../model/errors.js';
import type { Decode, Framing } from '../model/framing.js';
import type { Subscription } from '../model/subscription.js';
import type { Topic } from '../model/topic.js';
import type { Trace, Tracer } from '../model/trace.js';
import { traceDeliveries } from '../observability/delivery-spans.js';
import { decodeDeliveries } from './decoding.js';

/** A parked pull is renewed this often, so that one whose consumer has vanished ends by itself. */
export const PARK_MS = 20_000;
/** Sources that may be delivering at once; it bounds the bytes on their way to one consumer. */
export const DELIVERING_SOURCES_MAX = 16;
const RETRY_MS = 10;
const RETRY_MS_MAX = 500;
const TRIES_MAX = 10;

/** Gives what must be done with each of a topic's events before it is sent, if anything must. */
export type BeforeDelivery = (topic: Topic) => ((json: Uint8Array) => Promise<void>) | undefined;

export interface FeedDependencies {
  readonly beforeDelivery: BeforeDelivery;
  readonly ask: Ask;
  readonly clock: Clock;
  readonly catalog: Catalog;
  readonly processId: string;
  readonly decode: Decode;
  /** Set if spans are exported. */
  readonly tracer: Tracer | undefined;
}

/** One cursor that a consumer draws on, and what the consumer last heard of it. */
export interface Source {
  readonly name: string;
  readonly address: Address<PartitionProtocol>;
  readonly topic: Topic;
  readonly partition: number;
  subscription: Subscription;
  open: number;
  ready: boolean;
  lastAttemptReady: boolean;
  /** False until the first answer, and after a failure. */
  isKnown: boolean;
  /** Backing off after a failure. */
  isResting: boolean;
  /** The pull whose answer is awaited. A `window` of 0 only watches, and can be replaced. */
  pending: { readonly window: number; isRecalled: boolean } | undefined;
  /** The serial of the last pull whose answer arrived. */
  received: number;
  failures: number;
}

export interface Delivery {
  readonly deliveryId: string;
  readonly offset: number;
  readonly attempt: number;
  readonly deliveryCount: number;
  readonly json: Uint8Array;
  readonly trace: Trace | null;
}

/** The deliveries of one pull. */
export interface DeliveryBatch {
  readonly source: Pick<Source, 'address' | 'topic' | 'partition' | 'subscription'>;
  readonly generation: number;
  readonly deliveries: readonly Delivery[];
}

export type Want = Pick<Pull, 'holder' | 'max' | 'window' | 'lastAttempts' | 'leaseMs' | 'waitMs'>;

/**
 * A consumer's side of the pull protocol. Every answer carries the cursor's whole status, so a
 * lost message or a restarted actor needs no repair beyond asking again.
 */
export class Puller {
  readonly #deps: FeedDependencies;
  readonly #id: string;
  readonly #onChange: () => void;
  readonly #sources = new Map<string, Source>();
  /** One that has just delivered moves to the end, so that the sources take turns. */
  readonly #lively = new Set<Source>();
  /** No longer followed, but with deliveries that may be open, which a disconnect must end. */
  readonly #retired = new Map<string, Source>();
  readonly #closing = new AbortController();
  #serial = 0;

  constructor(deps: FeedDependencies, id: string, onChange: () => void) {
    this.#deps = deps;
    this.#id = id;
    this.#onChange = onChange;
  }

  /**
   * Where there are many, those that are being watched and have nothing at all are left out, so
   * that a consumer of a thousand topics does not go through them all after each answer.
   */
  get sources(): Source[] {
    return [...this.#lively];
  }

  /** How many are left out of `sources`. */
  get quietSources(): number {
    return this.#sources.size - this.#lively.size;
  }

  /** Draws on these subscriptions' partitions in every topic that may be read, and on no others. */
  follow(subscriptions: readonly Subscription[], mayRead: (topic: string) => boolean): void {
    const { catalog } = this.#deps;
    const unwanted = new Set(this.#sources.values());
    for (const subscription of subscriptions) {
      for (const topic of catalog.topicsMatching(subscription.tenant, subscription.topic)) {
        if (!mayRead(topic.name)) continue;
        for (let partition = 0; partition < topic.partitions; partition++) {
          const source = this.#sourceOf(subscription, topic, partition);
          source.subscription = subscription;
          unwanted.delete(source);
        }
      }
    }
    for (const source of unwanted) {
      this.#sources.delete(source.name);
      this.#lively.delete(source);
      if (source.open > 0) this.#retired.set(source.name, source);
      this.recall(source);
    }
    if (!this.#hasMany) for (const source of this.#sources.values()) this.#lively.add(source);
    for (const { name, subscription, topic } of this.#retired.values()) {
      const exists =
        catalog.subscriptionByIncarnation(topic.tenant, subscription.incarnation) &&
        catalog.topicByIncarnation(topic.tenant, topic.incarnation);
      if (!exists) this.#retired.delete(name);
    }
  }

  /**
   * Never rejects. `deliver` is called, if there is anything to deliver, before `onChange`.
   * The source must not have a pull pending that could deliver.
   */
  async pull(source: Source, want: Want, deliver: (batch: DeliveryBatch) => void): Promise<void> {
    const { open, ready, lastAttemptReady, isKnown, received } = source;
    const serial = ++this.#serial;
    const pending = (source.pending = {
      window: want.max > 0 ? want.window : 0,
      isRecalled: false,
    });
    const pull: Pull = {
      ...want,
      subscription: source.subscription.incarnation,
      serial,
      known: isKnown ? { open, ready, lastAttemptReady } : null,
      lostAfter: isKnown ? null : received,
    };
    const isQuiet = want.max === 0 && isKnown && open === 0 && !ready && !lastAttemptReady;
    if (isQuiet && this.#hasMany) this.#lively.delete(source);
    const pulled = await this.#deps.ask(source.address, 'pull', pull, want.waitMs).catch(ignore);
    const isAwaited = () => source.pending === pending && !this.#closing.signal.aborted;
    let batch = pulled?.leased ? toBatch(source, pulled.generation, pulled.leased) : undefined;
    let isObstructed = false;
    const framing = pulled?.leased?.framing;
    if (batch && framing && isAwaited())
      ({ batch, isObstructed } = await this.#decode(batch, framing, want));
    const prepare = batch && this.#deps.beforeDelivery(source.topic);
    if (batch && prepare && isAwaited()) {
      const outcomes = await Promise.allSettled(batch.deliveries.map(({ json }) => prepare(json)));
      // The pull then counts as lost, which undoes its leases.
      isObstructed = outcomes.some(
        (outcome) => outcome.status === 'rejected' && isTransient(outcome.reason),
      );
      if (isObstructed) batch = undefined;
    }
    if (!isAwaited()) {
      // A pull that was held up by a hand-off can reach the cursor after the disconnect.
      if (batch) this.release(batch);
      return;
    }
    source.pending = undefined;
    const isFollowed = this.#sources.get(source.name) === source;
    if (isFollowed) this.#lively.add(source);
    if (!pulled || (isObstructed && !batch)) return void this.#rest(source);

    Object.assign(source, pulled.status, { isKnown: true, received: serial, failures: 0 });
    if (batch) {
      if (!isFollowed) {
        this.release(batch);
        return;
      }
      this.#lively.delete(source);
      this.#lively.add(source);
      const { tracer } = this.#deps;
      deliver(
        tracer
          ? { ...batch, deliveries: traceDeliveries(tracer, source, batch.deliveries) }
          : batch,
      );
    }
    this.#onChange();
  }

  /** Waits for news of a source, without taking anything. */
  watch(source: Source, holder: LeaseHolder, lastAttempts: Pull['lastAttempts']): void {
    const want = { holder, max: 0, window: 0, lastAttempts, leaseMs: 0, waitMs: PARK_MS };
    void this.pull(source, want, ignore);
  }

  /** Asks for the pending pull to be answered now. If this is lost, that happens a little later. */
  recall(source: Source): void {
    if (!source.pending || source.pending.isRecalled) return;
    source.pending.isRecalled = true;
    const recall = { subscription: source.subscription.incarnation, puller: this.#id };
    this.#deps.ask(source.address, 'recall', recall).catch(ignore);
  }

  /** Gives back deliveries that never reached the consumer. If this is lost, they time out. */
  release(batch: DeliveryBatch): void {
    this.settle(batch, { kind: 'nack', release: true }).catch(ignore);
  }

  async settle(
    { source, generation, deliveries }: DeliveryBatch,
    settlement: Settlement | Rejection,
  ): Promise<void> {
    const leases = deliveries.map(({ offset, deliveryCount }) => [offset, deliveryCount] as const);
    const settle = {
      subscription: source.subscription.incarnation,
      generation,
      leases,
      settlement,
    };
    await this.#persist(() => this.#deps.ask(source.address, 'settle', settle));
  }

  /** Stops pulling, and leaves the open deliveries as they are. */
  close(): void {
    this.#closing.abort();
    for (const source of this.#sources.values()) this.recall(source);
  }

  /** Stops pulling, and ends the open deliveries. With `blame`, those that were sent use an attempt. */
  async disconnect(blame: boolean): Promise<void> {
    this.#closing.abort();
    const involved = [...this.#sources.values(), ...this.#retired.values()].filter(
      ({ open, pending, failures }) => open > 0 || pending || failures > 0,
    );
    await Promise.allSettled(
      involved.map(({ address, subscription, received }) => {
        const message = {
          subscription: subscription.incarnation,
          puller: this.#id,
          blameThrough: blame ? received : 0,
        };
        return this.#persist(() => this.#deps.ask(address, 'disconnect', message));
      }),
    );
  }

  /** If the cursor could not be told the outcome, the pull counts as lost, which undoes its leases. */
  async #decode(leased: DeliveryBatch, framing: Framing, want: Want) {
    const { topic, subscription } = leased.source;
    const { decoded, isObstructed } = await decodeDeliveries(leased.deliveries, {
      ...this.#deps,
      tenant: topic.tenant,
      framing,
      leaseMs: Math.max(want.leaseMs, subscription.options.ackTimeoutMs),
      settle: (deliveries, settlement) => this.settle({ ...leased, deliveries }, settlement),
    }).catch(() => ({ decoded: [], isObstructed: true }));
    const batch = decoded.length > 0 ? { ...leased, deliveries: decoded } : undefined;
    return { batch, isObstructed };
  }

  get #hasMany(): boolean {
    return this.#sources.size > DELIVERING_SOURCES_MAX;
  }

  #sourceOf(subscription: Subscription, topic: Topic, partition: number): Source {
    const name = `${subscription.incarnation}/${topic.incarnation}/${partition}`;
    const existing = this.#sources.get(name);
    if (existing) return existing;
    const source: Source = {
      name,
      address: partitionAddress(topic, partition),
      topic,
      partition,
      subscription,
      open: this.#retired.get(name)?.open ?? 0,
      ready: false,
      lastAttemptReady: false,
      isKnown: false,
      isResting: false,
      pending: undefined,
      received: this.#serial,
      failures: 0,
    };
    this.#retired.delete(name);
    this.#sources.set(name, source);
    this.#lively.add(source);
    return source;
  }

  async #rest(source: Source): Promise<void> {
    Object.assign(source, {
      ready: false,
      lastAttemptReady: false,
      isKnown: false,
      isResting: true,
    });
    this.#onChange();
    await sleep(this.#deps.clock, backoffMs(++source.failures, RETRY_MS, RETRY_MS_MAX));
    source.isResting = false;
    if (!this.#closing.signal.aborted) this.#onChange();
  }

  async #persist(send: () => Promise<unknown>): Promise<void> {
    for (let tries = 1; ; tries++) {
      try {
        await send();
        return;
      } catch (error) {
        if (!isTransient(error) || tries === TRIES_MAX) throw error;
        await sleep(this.#deps.clock, backoffMs(tries, RETRY_MS, RETRY_MS_MAX));
      }
    }
  }
}

function toBatch(source: Source, generation: number, leased: Leased): DeliveryBatch {
  const cursorId = formatCursorId({
    subscription: source.subscription.incarnation,
    generation,
    topic: source.topic.incarnation,
    partition: source.partition,
  });
  const deliveries = leased.texts.map((json, place) => {
    const offset = leased.offsets[place] ?? 0;
    const attempt = leased.attempts[place] ?? 0;
    const deliveryCount = leased.deliveryCounts[place] ?? 0;
    const deliveryId = formatDeliveryId(cursorId, offset, deliveryCount);
    return {
      deliveryId,
      offset,
      attempt,
      deliveryCount,
      json,
      trace: leased.traces[place] ?? null,
    };
  });
  return { source, generation, deliveries };
}
