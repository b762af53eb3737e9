import { PollFeed } from '../actors/topics/feed/poll-feed.js';
import type { DeliveryBatch, FeedSurroundings } from '../actors/topics/feed/puller.js';
import { StreamFeed } from '../actors/topics/feed/stream-feed.js';
import { scoped } from '../actors/topics/definitions.js';
import { unlessAborted } from '../model/async.js';
import { Alarm } from '../model/clock.js';
import { entryOf, sum } from '../model/collections.js';
import { checkLabel } from '../model/names.js';
import type { Subscription } from '../model/subscription.js';
import type { RequestContext } from '../security/gate.js';
import type { Core } from './core.js';
import { type LiteTopic, useLiteTopic } from './lite-topic.js';

const MAX_IN_FLIGHT = 1000;
/** A stream without credit cannot say how much it can handle, so it gets less. */
const MAX_IN_FLIGHT_WITHOUT_CREDIT = 100;
/** How long a client's sources are watched after its last poll. */
const POLL_FEED_IDLE_MS = 30_000;

export interface PollOptions {
  readonly max: number;
  readonly timeoutMs: number;
  /** Aborts when the caller has gone. */
  readonly signal: AbortSignal;
}

/** The connection's side of a stream. */
export interface StreamSink {
  /** Whether the consumer says how many deliveries it can take. */
  readonly usesCredit: boolean;
  /** What it can take now: 0 while its socket is backed up, Infinity if it does not say. */
  window(): number;
  deliver(batch: DeliveryBatch): void;
  /** The node is stopping, and the open deliveries have been released. */
  end(): void;
}

export interface Stream {
  /** Call it when the sink's window has changed. */
  refresh(): void;
  /** With `blame` the consumer dropped its open deliveries, and each uses an attempt. */
  close(blame: boolean): Promise<void>;
}

interface Poller {
  readonly feed: PollFeed;
  readonly idle: Alarm;
  polls: number;
}

/** Every way out for the events of a subscription or a lite topic. */
export class Consuming {
  readonly #core: Core;
  readonly #surroundings: FeedSurroundings;
  readonly #pollers = new Map<string, Poller>();
  readonly #streams = new Set<StreamFeed>();

  constructor(core: Core) {
    const { node, clock, catalog } = core;
    this.#core = core;
    this.#surroundings = { ask: node.ask, boot: node.boot, clock, catalog };
  }

  /** The deliveries that this node's consumers have open. */
  get openDeliveries(): number {
    return (
      sum(this.#streams, ({ open }) => open) + sum(this.#pollers.values(), ({ feed }) => feed.open)
    );
  }

  /** A client with no subscription waits like any other: EventMesh's clients would spin otherwise. */
  async poll(
    context: RequestContext,
    clientId: string,
    options: PollOptions,
  ): Promise<DeliveryBatch[]> {
    const { gate, catalog, openRequests, clock } = this.#core;
    gate.check(context, 'SUBSCRIBE');
    checkLabel(clientId, 'clientId');
    const { max, timeoutMs } = this.#clamp(options);
    await catalog.fresh();
    return openRequests.run(options.signal, async (signal) => {
      const key = scoped(context.tenant, clientId);
      const poller = entryOf(this.#pollers, key, () => this.#createPoller(key, context, clientId));
      poller.polls += 1;
      poller.idle.clear();
      try {
        return await poller.feed.poll(max, timeoutMs, signal);
      } finally {
        const keepMs = poller.feed.hasSources && !openRequests.isStopping ? POLL_FEED_IDLE_MS : 0;
        if (--poller.polls === 0) poller.idle.ringBy(clock.now() + keepMs);
      }
    });
  }

  /** Nothing is delivered before this has resolved. */
  async openStream(context: RequestContext, clientId: string, sink: StreamSink): Promise<Stream> {
    const { gate, catalog, openRequests, uniqueId } = this.#core;
    gate.check(context, 'SUBSCRIBE');
    checkLabel(clientId, 'clientId');
    await catalog.fresh();

    const close = async (blame: boolean) => {
      remove();
      this.#streams.delete(feed);
      await feed.close(blame);
    };
    const remove = openRequests.add(() => close(false).then(() => sink.end()));
    const fallback = sink.usesCredit ? MAX_IN_FLIGHT : MAX_IN_FLIGHT_WITHOUT_CREDIT;
    const feed = new StreamFeed(this.#surroundings, {
      id: uniqueId(),
      sendsSingly: false,
      subscriptions: () => this.#subscriptionsOf(context, clientId),
      limit: (subscriptions) => Math.min(sink.window(), maxInFlight(subscriptions, fallback)),
      leaseMs: () => 0,
      deliver: (batch) => sink.deliver(batch),
    });
    this.#streams.add(feed);
    return { refresh: () => feed.replan(), close };
  }

  /** Polling a lite topic consumes its events: there are no acks. */
  async pollLite(
    context: RequestContext,
    lite: LiteTopic,
    options: PollOptions,
  ): Promise<Uint8Array[]> {
    const { gate, node, clock, openRequests } = this.#core;
    gate.check(context, 'SUBSCRIBE');
    const { max, timeoutMs } = this.#clamp(options);
    const address = await useLiteTopic(this.#core, context.tenant, lite);
    const deadlineMs = clock.now() + timeoutMs;
    return openRequests.run(options.signal, async (signal) => {
      // Waiting and taking are separate, so that a caller who has gone takes nothing.
      while (!signal.aborted) {
        const events = await node.ask(address, 'take', max);
        const waitMs = deadlineMs - clock.now();
        if (events.length > 0 || waitMs <= 0) return events;
        await unlessAborted(node.ask(address, 'watch', waitMs, waitMs), signal);
      }
      return [];
    });
  }

  /** Polls that are still finishing close their own feeds. */
  stop(): void {
    for (const { idle, polls } of this.#pollers.values()) if (polls === 0) idle.ringBy(0);
  }

  #createPoller(key: string, context: RequestContext, clientId: string): Poller {
    const feed = new PollFeed(this.#surroundings, {
      id: this.#core.uniqueId(),
      clientId,
      subscriptions: () => this.#subscriptionsOf(context, clientId),
      limit: (subscriptions) => maxInFlight(subscriptions, MAX_IN_FLIGHT),
    });
    const idle = new Alarm(this.#core.clock, () => {
      this.#pollers.delete(key);
      feed.close();
    });
    return { feed, idle, polls: 0 };
  }

  #subscriptionsOf({ tenant }: RequestContext, clientId: string): Subscription[] {
    return this.#core.catalog
      .subscriptionsOf(tenant, clientId)
      .filter(({ options }) => !options.webhook);
  }

  #clamp({ max, timeoutMs }: PollOptions): Omit<PollOptions, 'signal'> {
    const { pollEvents, pollTimeoutMs } = this.#core.limits;
    return { max: Math.min(max, pollEvents), timeoutMs: Math.min(timeoutMs, pollTimeoutMs) };
  }
}

/** One connection serves all of a client's subscriptions, so the strictest that is set holds. */
function maxInFlight(subscriptions: readonly Subscription[], fallback: number): number {
  const chosen = subscriptions.flatMap(({ options }) => options.maxInFlight ?? []);
  return chosen.length > 0 ? Math.min(...chosen) : fallback;
}
