import { isDeepStrictEqual } from 'node:util';
import { MeshError } from '../../model/errors.js';
import {
  DEFAULT_SUBSCRIPTION_OPTIONS,
  type Subscription,
  type SubscriptionOptions,
} from '../../model/subscription.js';
import type { Position } from '../../model/topic.js';
import { updateMeta } from '../../storage/ports/meta-update.js';
import type { Actor, ActorContext, Handlers, TurnEnd } from '../runtime/actor.js';
import { memberFormat, memberKey, subscriptionFormat, subscriptionKey } from './definitions.js';
import { partitionAddresses, type Subscribe, type SubscriptionProtocol } from './protocol.js';
import type { TopicsSetup } from './setup.js';
import { joined, without } from './webhook/rota.js';
import { WebhookSender } from './webhook/sender.js';

export function subscriptionNotFound(id: string): MeshError {
  return new MeshError('SUBSCRIPTION_NOT_FOUND', `there is no subscription ${id}`);
}

/** Owns a subscription's definition, its members and its webhook. Its cursors are the partitions'. */
export class SubscriptionActor implements Actor<SubscriptionProtocol> {
  readonly #context: ActorContext;
  readonly #setup: TopicsSetup;
  #webhook: WebhookSender | undefined;
  /** Only this actor changes the definition, so the catalog lags only at first and after a write. */
  #mayCatalogLag = true;

  constructor(context: ActorContext, setup: TopicsSetup) {
    this.#context = context;
    this.#setup = setup;
  }

  readonly handlers: Handlers<SubscriptionProtocol> = {
    subscribe: (subscribe) => this.#subscribe(subscribe),
    leave: ({ clientId, deleteIfLast, webhookUrl }) =>
      this.#leave(clientId, deleteIfLast, webhookUrl),
    update: async (options) => {
      await this.#prepareFor(options);
      const subscription = await this.#change((current) => withOptions(current, options, null));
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
    const { tenant, id } = this.#context;
    if (this.#mayCatalogLag) await this.#setup.catalog.fresh();
    this.#mayCatalogLag = false;
    const subscription = this.#setup.catalog.subscription(tenant, id);
    if (!subscription?.options.webhook) {
      await this.#webhook?.stop();
      this.#webhook = undefined;
      return {};
    }
    // A webhook has no consumer to wake it, so its actor must run wherever its shard goes.
    await this.#context.wakeBy(0);
    this.#webhook ??= new WebhookSender(this.#context, this.#setup);
    return { busy: true };
  }

  dispose(): void {
    this.#webhook?.abort();
  }

  async #subscribe(subscribe: Subscribe): Promise<void> {
    const { tenant, id, storage } = this.#context;
    const { clientId } = subscribe;
    await this.#prepareFor(subscribe.options);
    const subscription = await this.#write((current) =>
      current ? subscribeAgain(current, subscribe) : this.#create(subscribe),
    );
    const member = { tenant, clientId, subscription: subscription.incarnation };
    await updateMeta(storage.meta, memberKey(tenant, id, clientId), memberFormat, (current) =>
      current?.subscription === member.subscription ? current : member,
    );
    // A new subscription needs no word to the partitions: they look it up when it is first used.
    if (!subscribe.update) return;
    await this.#refreshPartitions(subscription);
    if (subscribe.options.webhook) this.#webhook?.probeNow();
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
      createdAtMs: clock.now(),
      createdBy: by,
      isPrivate,
      options: merge(defaultsFor(options), options),
      webhookSetBy: options.webhook ? by : null,
    };
  }

  /** A group outlives its members. The other modes have only one, and end with it. */
  async #leave(clientId: string, deleteIfLast: boolean, webhookUrl?: string): Promise<boolean> {
    const { tenant, id } = this.#context;
    const { catalog } = this.#setup;
    await catalog.fresh();
    const subscription = catalog.subscriptionsOf(tenant, clientId).find((own) => own.id === id);
    if (!subscription) return false;
    const ends = deleteIfLast && catalog.membersOf(subscription).length === 1;
    if (ends || subscription.mode !== 'LOAD_BALANCE') return this.#remove();
    if (webhookUrl !== undefined) {
      await this.#change((current) =>
        withOptions(
          current,
          { webhook: without(current.options.webhook, webhookUrl) },
          current.webhookSetBy,
        ),
      );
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

  /** The wake index comes first, or a crash could leave a webhook that nothing ever starts. */
  async #prepareFor({ webhook }: Partial<SubscriptionOptions>): Promise<void> {
    if (webhook) await this.#context.wakeBy(0);
  }

  async #locate(pattern: string, position: Position): Promise<Subscription['starts']> {
    const { tenant, ask } = this.#context;
    await this.#setup.catalog.fresh();
    const starts = this.#setup.catalog.topicsMatching(tenant, pattern).map(async (topic) => {
      const offsets = partitionAddresses(topic).map((address) => ask(address, 'locate', position));
      return [topic.incarnation, await Promise.all(offsets)] as const;
    });
    return Object.fromEntries(await Promise.all(starts));
  }

  async #refreshPartitions({ topic }: Subscription): Promise<void> {
    await this.#setup.catalog.fresh();
    await Promise.all(this.#partitions(topic).map((to) => this.#context.ask(to, 'refresh', null)));
  }

  #partitions(pattern: string) {
    return this.#setup.catalog
      .topicsMatching(this.#context.tenant, pattern)
      .flatMap(partitionAddresses);
  }
}

/** The default cap must not silently shorten a back-off that was asked for. */
function defaultsFor({ backoffMs = 0 }: Partial<SubscriptionOptions>): SubscriptionOptions {
  const maxBackoffMs = Math.max(DEFAULT_SUBSCRIPTION_OPTIONS.maxBackoffMs, backoffMs);
  return { ...DEFAULT_SUBSCRIPTION_OPTIONS, maxBackoffMs };
}

/** A webhook's requests can overtake each other, so only `strict` keeps a key in order there. */
function merge(
  base: SubscriptionOptions,
  given: Partial<SubscriptionOptions>,
): SubscriptionOptions {
  const options = { ...base, ...given };
  return options.webhook && options.ordering === 'key'
    ? { ...options, ordering: 'strict' }
    : options;
}

function withOptions(
  current: Subscription,
  options: Partial<SubscriptionOptions>,
  by: Subscribe['by'],
): Subscription {
  const webhookSetBy = options.webhook ? by : current.webhookSetBy;
  return { ...current, options: merge(current.options, options), webhookSetBy };
}

/** Two services that disagree about a shared group should hear of it, not overwrite each other. */
function subscribeAgain(
  current: Subscription,
  { mode, options: given, update, by }: Subscribe,
): Subscription {
  // Only the rights of whoever set a webhook last are checked, so it keeps no other's URLs.
  const own = by?.principal === current.webhookSetBy?.principal ? current.options.webhook : null;
  const options = given.webhook ? { ...given, webhook: joined(own, given.webhook) } : given;
  const before = new Map(Object.entries({ mode: current.mode, ...current.options }));
  const after = new Map(Object.entries({ mode, ...merge(current.options, options) }));
  const field = ['mode', ...Object.keys(options)].find(
    (name) => !isDeepStrictEqual(after.get(name), before.get(name)),
  );
  if (field === undefined) return current;
  if (update) return { ...withOptions(current, options, by), mode };
  throw new MeshError(
    'SUBSCRIPTION_CONFLICT',
    `${field} differs from that of the existing subscription ${current.id}; leave it out, or set update to true`,
  );
}
