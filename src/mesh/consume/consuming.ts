import assert from 'node:assert/strict';
import { type LitePolled, LitePolls } from '../../delivery/lite-polls.js';
import { PollFeed } from '../../delivery/poll-feed.js';
import type { DeliveryBatch } from '../../delivery/puller.js';
import { StreamFeed } from '../../delivery/stream-feed.js';
import { Alarm } from '../../lib/clock.js';
import { entryOf, sum } from '../../lib/collections.js';
import type { Subscription } from '../../model/subscription.js';
import { type LiteTopic, useLiteTopic } from '../../publishing/topics.js';
import type { Grant, RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';
import { adoptClientId } from './clients.js';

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
  /** The node is stopping or the pass is withdrawn, and the open deliveries have been released. */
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
  readonly #deps: OperationDependencies;
  readonly #litePolls: LitePolls;
  readonly #pollers = new Map<string, Poller>();
  readonly #streams = new Set<StreamFeed>();

  constructor(deps: OperationDependencies) {
    this.#deps = deps;
    this.#litePolls = new LitePolls(deps);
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
    const { gate, openRequests, clock } = this.#deps;
    const pass = await gate.open(context, { operation: 'SUBSCRIBE', action: 'poll', clientId });
    const { max, timeoutMs } = this.#clamp(options);
    return openRequests.run(pass, options.signal, async (signal) => {
      await adoptClientId(this.#deps, context, clientId);
      // Callers whom the ACL may judge differently must not share a feed.
      const key = JSON.stringify([context.tenant, clientId, context.subject]);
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

  /**
   * Admits a connection that stays open: for a client's deliveries, or without an id only for
   * publishing. Ingress must close it when the pass is withdrawn, and release the pass when it closes.
   */
  async connect(context: RequestContext, clientId: string | undefined): Promise<Grant> {
    const { gate } = this.#deps;
    if (clientId === undefined)
      return gate.open(context, { operation: 'PUBLISH', action: 'connect' });
    const pass = await gate.open(context, { operation: 'SUBSCRIBE', action: 'stream', clientId });
    await adoptClientId(this.#deps, context, clientId).catch((error: unknown) => {
      pass.release();
      throw error;
    });
    return pass;
  }

  /** Takes the pass that `connect` gave for a client. Nothing is delivered before this has resolved. */
  async openStream({ context, access, withdrawn }: Grant, sink: StreamSink): Promise<Stream> {
    const { openRequests, uniqueId } = this.#deps;
    const { clientId } = access;
    assert(clientId !== undefined, 'the pass is not for a stream');
    await this.#deps.catalog.fresh();
    withdrawn.throwIfAborted();

    const close = async (blame: boolean) => {
      remove();
      this.#streams.delete(feed);
      await feed.close(blame);
    };
    const end = () => close(false).then(() => sink.end());
    const remove = openRequests.add(end);
    withdrawn.addEventListener('abort', () => void end());
    const fallback = sink.usesCredit ? MAX_IN_FLIGHT : MAX_IN_FLIGHT_WITHOUT_CREDIT;
    const feed = new StreamFeed(this.#deps.feedDeps, {
      id: uniqueId(),
      sendsSingly: false,
      ...this.#viewOf(context, clientId),
      limit: (subscriptions) => Math.min(sink.window(), maxInFlight(subscriptions, fallback)),
      leaseMs: () => 0,
      deliver: (batch) => sink.deliver(batch),
      // The consumer can then subscribe again, through another node.
      onUnreachable: () => void end(),
    });
    this.#streams.add(feed);
    return { refresh: () => feed.replan(), close };
  }

  /** Events leave the queue when `after` confirms them, or else by the receipt of their response. */
  async pollLite(
    context: RequestContext,
    lite: LiteTopic,
    options: PollOptions & { readonly after?: string },
  ): Promise<LitePolled> {
    const { gate, openRequests } = this.#deps;
    const pass = await gate.open(context, {
      operation: 'SUBSCRIBE',
      action: 'poll lite',
      topic: lite.topic,
    });
    const { max, timeoutMs } = this.#clamp(options);
    return openRequests.run(pass, options.signal, async (signal) => {
      const address = await useLiteTopic(this.#deps, context.tenant, lite);
      return this.#litePolls.poll(address, { max, timeoutMs, after: options.after }, signal);
    });
  }

  /** Polls that are still finishing close their own feeds. */
  stop(): Promise<void> {
    for (const { idle, polls } of this.#pollers.values()) if (polls === 0) idle.ringBy(0);
    return this.#litePolls.stop();
  }

  #createPoller(key: string, context: RequestContext, clientId: string): Poller {
    const feed = new PollFeed(this.#deps.feedDeps, {
      id: this.#deps.uniqueId(),
      clientId,
      ...this.#viewOf(context, clientId),
      limit: (subscriptions) => maxInFlight(subscriptions, MAX_IN_FLIGHT),
    });
    const idle = new Alarm(this.#deps.clock, () => {
      this.#pollers.delete(key);
      feed.close();
    });
    return { feed, idle, polls: 0 };
  }

  #viewOf({ tenant, subject }: RequestContext, clientId: string) {
    const { catalog, gate, policy } = this.#deps;
    return {
      subscriptions() {
        // The id may have been given up and taken by another, while this feed stayed open.
        const owner = gate.isOpen ? undefined : policy.ownerOf(tenant, clientId);
        if (subject && (owner ?? subject.principal) !== subject.principal) return [];
        return catalog.subscriptionsOf(tenant, clientId).filter(({ options }) => !options.webhook);
      },
      mayRead: (topic: string) => gate.acl.allows(subject, 'SUBSCRIBE', topic),
    };
  }

  #clamp({ max, timeoutMs }: PollOptions): Omit<PollOptions, 'signal'> {
    const { pollEvents, pollTimeoutMs } = this.#deps.limits;
    return { max: Math.min(max, pollEvents), timeoutMs: Math.min(timeoutMs, pollTimeoutMs) };
  }
}

/** One connection serves all of a client's subscriptions, so the strictest that is set holds. */
function maxInFlight(subscriptions: readonly Subscription[], fallback: number): number {
  const chosen = subscriptions.flatMap(({ options }) => options.maxInFlight ?? []);
  return chosen.length > 0 ? Math.min(...chosen) : fallback;
}
