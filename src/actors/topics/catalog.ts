import { isWildcard, matchesTopic } from '../../model/names.js';
import type { Subscription } from '../../model/subscription.js';
import type { Topic } from '../../model/topic.js';
import type { MetaChange, MetaStore } from '../../storage/ports/index.js';
import { scoped } from '../../storage/ports/meta-keys.js';
import { Mirror } from '../../storage/ports/mirror.js';
import {
  memberFormat,
  MEMBERS,
  subscriptionFormat,
  subscriptionKey,
  SUBSCRIPTIONS,
  topicFormat,
  topicKey,
  TOPICS,
} from './definitions.js';

/** No topic has this name, so all wildcard subscriptions can be filed under it. */
const ANY_TOPIC = '+';

/**
 * Every definition, in the memory of one thread. It follows the meta store with some delay:
 * await `fresh` where an answer must reflect all that has been confirmed.
 */
export class Catalog {
  readonly #meta: MetaStore;
  readonly #listeners = new Set<() => void>();
  readonly #followers = new Map<string, (change: MetaChange) => void>();
  readonly #watches = new Map<string, Promise<() => void>>();
  #version = 0;

  readonly #topics = new Mirror(topicFormat, {
    tenant: ({ tenant }) => tenant,
    incarnation: ({ tenant, incarnation }) => scoped(tenant, incarnation),
  });
  readonly #subscriptions = new Mirror(subscriptionFormat, {
    tenant: ({ tenant }) => tenant,
    incarnation: ({ tenant, incarnation }) => scoped(tenant, incarnation),
    topic: ({ tenant, topic }) => scoped(tenant, isWildcard(topic) ? ANY_TOPIC : topic),
  });
  readonly #members = new Mirror(memberFormat, {
    client: ({ tenant, clientId }) => scoped(tenant, clientId),
    subscription: ({ subscription }) => subscription,
  });

  constructor(meta: MetaStore) {
    this.#meta = meta;
    this.follow(TOPICS, (change) => this.#topics.apply(change));
    this.follow(SUBSCRIPTIONS, (change) => this.#subscriptions.apply(change));
    this.follow(MEMBERS, (change) => this.#members.apply(change));
  }

  /** Rises with every change. */
  get version(): number {
    return this.#version;
  }

  /** From the next `fresh` on, the keys with this prefix count as definitions, and go to `apply`. */
  follow(prefix: string, apply: (change: MetaChange) => void): void {
    this.#followers.set(prefix, apply);
  }

  async fresh(): Promise<void> {
    await Promise.all(Array.from(this.#followers, ([prefix, apply]) => this.#watch(prefix, apply)));
    await this.#meta.sync();
  }

  async close(): Promise<void> {
    for (const watch of await Promise.allSettled(this.#watches.values())) {
      if (watch.status === 'fulfilled') watch.value();
    }
  }

  /** Returns the function that removes the listener. */
  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Calls the listeners. It is also used when the ACL changes, which decides what they may see. */
  announce(): void {
    for (const listener of this.#listeners) listener();
  }

  /** The tenants that have a topic or a subscription. */
  tenants(): string[] {
    return [
      ...new Set([...this.#topics.keysOf('tenant'), ...this.#subscriptions.keysOf('tenant')]),
    ];
  }

  topic(tenant: string, name: string): Topic | undefined {
    return this.#topics.get(topicKey(tenant, name));
  }

  topicByIncarnation(tenant: string, incarnation: string): Topic | undefined {
    return this.#topics.find('incarnation', scoped(tenant, incarnation))[0];
  }

  topics(tenant: string): Topic[] {
    return this.#topics.find('tenant', tenant);
  }

  /** The topics that a name or a pattern stands for. */
  topicsMatching(tenant: string, pattern: string): Topic[] {
    if (isWildcard(pattern)) {
      return this.topics(tenant).filter(({ name }) => matchesTopic(pattern, name));
    }
    const topic = this.topic(tenant, pattern);
    return topic ? [topic] : [];
  }

  subscription(tenant: string, id: string): Subscription | undefined {
    return this.#subscriptions.get(subscriptionKey(tenant, id));
  }

  subscriptionByIncarnation(tenant: string, incarnation: string): Subscription | undefined {
    return this.#subscriptions.find('incarnation', scoped(tenant, incarnation))[0];
  }

  subscriptions(tenant: string): Subscription[] {
    return this.#subscriptions.find('tenant', tenant);
  }

  /** The subscriptions that take a topic's events. */
  subscriptionsTo(tenant: string, name: string): Subscription[] {
    const wildcards = this.#subscriptions.find('topic', scoped(tenant, ANY_TOPIC));
    return [
      ...this.#subscriptions.find('topic', scoped(tenant, name)),
      ...wildcards.filter(({ topic }) => matchesTopic(topic, name)),
    ];
  }

  /** The subscriptions that a client is a member of. */
  subscriptionsOf(tenant: string, clientId: string): Subscription[] {
    return this.#members
      .find('client', scoped(tenant, clientId))
      .flatMap(({ subscription }) => this.subscriptionByIncarnation(tenant, subscription) ?? []);
  }

  membersOf({ incarnation }: Subscription): string[] {
    return this.#members.find('subscription', incarnation).map(({ clientId }) => clientId);
  }

  #watch(prefix: string, apply: (change: MetaChange) => void): Promise<unknown> {
    let watch = this.#watches.get(prefix);
    if (watch) return watch;
    watch = this.#meta.watch(prefix, (change) => {
      apply(change);
      this.#version += 1;
      this.announce();
    });
    this.#watches.set(prefix, watch);
    watch.catch(() => this.#watches.delete(prefix));
    return watch;
  }
}
