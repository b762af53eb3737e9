import { isDeepStrictEqual } from 'node:util';
import { MeshError } from '../../../model/errors.js';
import type { Subscription, SubscriptionOptions } from '../../../model/subscription.js';
import type { Position } from '../../../model/topic.js';
import { clientFormat, clientKey } from '../../../storage/ports/meta-keys.js';
import { updateMeta } from '../../../storage/ports/meta-update.js';
import type { Actor, ActorContext, Handlers, TurnEnd } from '../../runtime/actor.js';
import {
  type SubscriptionMember,
  memberFormat,
  memberKey,
  subscriptionFormat,
  subscriptionKey,
} from '../definitions.js';
import type { RunningWebhook, TopicsDependencies } from '../dependencies.js';
import { partitionAddresses, type Subscribe, type SubscriptionProtocol } from '../protocol.js';
import { defaultsFor, merge, subscribeAgain, withOptions, withWebhook } from './changes.js';
import { IdleTimer } from './idle-timer.js';
import { pauseFor } from './owner-pause.js';
import { webhookAfter, webhookWithout } from './webhook-changes.js';

export function subscriptionNotFound(id: string): MeshError {
  return new MeshError('SUBSCRIPTION_NOT_FOUND', `there is no subscription ${id}`);
}

/** Owns a subscription's definition, its members and its webhook. Its cursors are the partitions'. */
export class SubscriptionActor implements Actor<SubscriptionProtocol> {
  readonly #context: ActorContext;
  readonly #deps: TopicsDependencies;
  readonly #idleTimer: IdleTimer;
  #webhook: RunningWebhook | undefined;
  /** Only this actor changes the definition, so the catalog lags only at first and after a write. */
  #mayCatalogLag = true;

  constructor(context: ActorContext, deps: TopicsDependencies) {
    this.#context = context;
    this.#deps = deps;
    this.#idleTimer = new IdleTimer(context);
  }

  readonly handlers: Handlers<SubscriptionProtocol> = {
    subscribe: (subscribe) => this.#subscribe(subscribe),
    touch: () => this.#idleTimer.touch(),
    leave: ({ clientId, deleteIfLast, webhookUrl }) =>
      this.#leave(clientId, deleteIfLast, webhookUrl),
    update: async (options) => {
      await this.#prepareFor(options);
      if (options.expireAfterIdleMs) this.#idleTimer.touch();
      const subscription = await this.#change((current) =>
        withOptions(current, options, null, this.#context.clock.wallMs()),
      );
      if (options.webhook) this.#webhook?.probeNow();
      return subscription;
    },
    seek: (to) =>
      this.#change(async (current) => ({
        ...current,
        generation: current.generation + 1,
        starts: await this.#locate(current.topic, to),
      })),
    pause: (pausedFor) => this.#change((current) => ({ ...current, pausedFor })),
    resume: async () => {
      const subscription = await this.#change((current) => ({ ...current, pausedFor: null }));
      const { ask } = this.#context;
      await Promise.all(
        this.#partitions(subscription.topic).map((to) =>
          ask(to, 'unblock', subscription.incarnation),
        ),
      );
      this.#webhook?.probeNow();
      return subscription;
    },
    remove: () => this.#remove(),
    webhookOutage: () => this.#webhook?.outage ?? null,
  };

  async endTurn(): Promise<TurnEnd> {
    const { tenant, id, clock } = this.#context;
    if (this.#mayCatalogLag) await this.#deps.catalog.fresh();
    await this.#reviewWebhook();
    await this.#expireIfIdle();
    this.#mayCatalogLag = false;
    const subscription = this.#deps.catalog.subscription(tenant, id);
    if (subscription) await this.#prepareFor(subscription.options);
    if (!subscription?.options.webhook) {
      await this.#webhook?.stop();
      this.#webhook = undefined;
      return { busy: Boolean(subscription?.options.expireAfterIdleMs) };
    }
    this.#webhook ??= this.#deps.startWebhook(this.#context);
    const expiresAtMs = subscription.webhookSetBy?.expiresAtMs ?? Infinity;
    const leftMs = expiresAtMs - clock.wallMs();
    return { busy: true, nextTurnAtMs: leftMs > 0 ? clock.now() + leftMs : Infinity };
  }

  dispose(): void {
    this.#webhook?.abort();
    this.#idleTimer.stop();
  }

  async #expireIfIdle(): Promise<void> {
    const { tenant, id, storage, logger, meter } = this.#context;
    const { catalog } = this.#deps;
    const subscription = catalog.subscription(tenant, id);
    const hasExpired = this.#idleTimer.endTurn(subscription?.options.expireAfterIdleMs ?? null);
    if (!subscription || !hasExpired) return;
    const clientIds = catalog.membersOf(subscription);
    await this.#remove();
    for (const clientId of clientIds) {
      if (catalog.subscriptionsOf(tenant, clientId).length > 0) continue;
      await updateMeta(storage.meta, clientKey(tenant, clientId), clientFormat, () => undefined);
    }
    meter.count('expired_subscriptions', { tenant });
    logger.warn(
      { tenant, topic: subscription.topic, subscriptionId: id },
      'deleted a subscription that had no consumer for its expireAfterIdleMs',
    );
    // The next turn clears the timer's state.
    this.#context.poke();
  }

  /** Ends a webhook that all members have left, and pauses one while its owner may not read. */
  async #reviewWebhook(): Promise<void> {
    const { tenant, id, clock, logger } = this.#context;
    const { catalog } = this.#deps;
    let subscription = catalog.subscription(tenant, id);
    if (!subscription) return;
    const about = { tenant, subscriptionId: id, owner: subscription.webhookSetBy?.principal };
    const isClients = subscription.options.webhook && subscription.webhookSetBy;
    if (isClients && catalog.membersOf(subscription).length === 0) {
      subscription = await this.#change((current) => withWebhook(current, null));
      logger.warn(about, 'a webhook is removed, since all its members have unsubscribed');
    }
    const pausedFor = pauseFor(subscription, this.#deps.acl(), clock.wallMs());
    if (pausedFor === subscription.pausedFor) return;
    await this.#change((current) => ({ ...current, pausedFor }));
    if (pausedFor === null) logger.info(about, "a webhook's pause has ended");
    else logger.warn({ ...about, reason: pausedFor }, 'a webhook is paused');
  }

  async #subscribe(subscribe: Subscribe): Promise<boolean> {
    const { tenant, id, storage, clock } = this.#context;
    const { clientId, options } = subscribe;
    await this.#prepareFor(options);
    this.#idleTimer.touch();
    const seen = { isNew: false };
    const subscription = await this.#write(async (current) => {
      seen.isNew = !current;
      if (!current) return this.#create(subscribe);
      // A webhook ends with its members, and may come back with the next without an update.
      const addsWebhook = options.webhook && !current.options.webhook;
      const base =
        addsWebhook && (await this.#membersOf(current)).length === 0
          ? withOptions(current, { webhook: options.webhook }, subscribe.by, clock.wallMs())
          : current;
      return subscribeAgain(base, subscribe, clock.wallMs());
    });
    const { incarnation } = subscription;
    await updateMeta(storage.meta, memberKey(tenant, id, clientId), memberFormat, (stored) => {
      const current = stored?.subscription === incarnation ? stored : undefined;
      if (current && options.webhook === undefined) return current;
      const webhookUrl = options.webhook && subscription.options.webhook?.url;
      const member = {
        tenant,
        clientId,
        subscription: incarnation,
        ...(webhookUrl && { webhookUrl }),
      };
      return isDeepStrictEqual(current, member) ? current : member;
    });
    // The partitions are not told of a new subscription: they look it up when it is first used.
    if (subscribe.update) {
      await this.#refreshPartitions(subscription);
      if (options.webhook) this.#webhook?.probeNow();
    }
    return seen.isNew;
  }

  async #create({
    topic,
    mode,
    name,
    from,
    options,
    by,
    isPrivate,
  }: Subscribe): Promise<Subscription> {
    const { tenant, id, clock } = this.#context;
    const webhook = options.webhook ? webhookAfter(undefined, options.webhook, by) : null;
    return {
      id,
      tenant,
      topic,
      mode,
      name,
      incarnation: clock.randomId(),
      generation: 0,
      starts: await this.#locate(topic, from),
      pausedFor: null,
      createdAtMs: clock.wallMs(),
      createdBy: by,
      isPrivate,
      options: merge(defaultsFor(options), { ...options, webhook }),
      webhookSetBy: options.webhook ? by : null,
    };
  }

  /** A group outlives its members. The other modes have only one, and end with it. */
  async #leave(clientId: string, deleteIfLast: boolean, webhookUrl?: string): Promise<boolean> {
    const { tenant, id } = this.#context;
    const { catalog } = this.#deps;
    await catalog.fresh();
    const subscription = catalog.subscriptionsOf(tenant, clientId).find((own) => own.id === id);
    if (!subscription) return false;
    const ends = deleteIfLast && catalog.membersOf(subscription).length === 1;
    if (ends || subscription.mode !== 'LOAD_BALANCE') return this.#remove();
    const { webhook } = subscription.options;
    if (webhook) {
      const members = await this.#membersOf(subscription);
      const others = members.filter((member) => member.clientId !== clientId);
      const own = members.find((member) => member.clientId === clientId);
      const left = webhookWithout(webhook, { webhookUrl, ...own }, others);
      if (left !== webhook) await this.#change((current) => withWebhook(current, left));
    }
    await this.#removeMember(memberKey(tenant, id, clientId));
    return true;
  }

  async #remove(): Promise<boolean> {
    const { tenant, id, storage } = this.#context;
    const seen: { subscription?: Subscription } = {};
    await this.#write((current) => void (seen.subscription = current));
    const members = await storage.meta.list(memberKey(tenant, id, ''));
    await Promise.all(members.map(({ key }) => this.#removeMember(key)));
    if (seen.subscription) await this.#refreshPartitions(seen.subscription);
    return seen.subscription !== undefined;
  }

  async #membersOf({ tenant, id, incarnation }: Subscription): Promise<SubscriptionMember[]> {
    const entries = await this.#context.storage.meta.list(memberKey(tenant, id, ''));
    return entries
      .map(({ value }) => memberFormat.decode(value))
      .filter(({ subscription }) => subscription === incarnation);
  }

  async #removeMember(key: string): Promise<void> {
    await updateMeta(this.#context.storage.meta, key, memberFormat, () => undefined);
  }

  /** Confirms a change only once every partition has committed it. */
  async #change(
    decide: (current: Subscription) => Subscription | Promise<Subscription>,
  ): Promise<Subscription> {
    const subscription = await this.#write((current) => {
      if (!current) throw subscriptionNotFound(this.#context.id);
      return decide(current);
    });
    await this.#refreshPartitions(subscription);
    return subscription;
  }

  #write<Next extends Subscription | undefined>(
    decide: (current: Subscription | undefined) => Next | Promise<Next>,
  ): Promise<Next> {
    const { tenant, id, storage } = this.#context;
    this.#mayCatalogLag = true;
    return updateMeta(storage.meta, subscriptionKey(tenant, id), subscriptionFormat, decide);
  }

  /**
   * No consumer wakes a webhook or an idle timer, so the actor must run wherever its shard goes.
   * This comes before the definition's write, or a crash could leave one that nothing ever starts.
   */
  async #prepareFor({ webhook, expireAfterIdleMs }: Partial<SubscriptionOptions>): Promise<void> {
    if (webhook || expireAfterIdleMs) await this.#context.wakeBy(0);
  }

  async #locate(pattern: string, position: Position): Promise<Subscription['starts']> {
    const { tenant, ask } = this.#context;
    await this.#deps.catalog.fresh();
    const starts = this.#deps.catalog.topicsMatching(tenant, pattern).map(async (topic) => {
      const offsets = partitionAddresses(topic).map((address) => ask(address, 'locate', position));
      return [topic.incarnation, await Promise.all(offsets)] as const;
    });
    return Object.fromEntries(await Promise.all(starts));
  }

  async #refreshPartitions({ topic }: Subscription): Promise<void> {
    await this.#deps.catalog.fresh();
    await Promise.all(this.#partitions(topic).map((to) => this.#context.ask(to, 'refresh', null)));
  }

  #partitions(pattern: string) {
    return this.#deps.catalog
      .topicsMatching(this.#context.tenant, pattern)
      .flatMap(partitionAddresses);
  }
}
