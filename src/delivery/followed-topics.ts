import type { Catalog } from '../actors/topics/catalog.js';
import { entryOf } from '../lib/collections.js';
import type { Subscription } from '../model/subscription.js';
import type { Topic } from '../model/topic.js';
import { Source } from './source.js';

type MayRead = (topic: string) => boolean;

interface SourceOwner {
  /** Of its latest pull. */
  serial(): number;
  add(source: Source): void;
  drop(source: Source): void;
  /** Its subscription has been moved, paused or resumed. */
  restart(source: Source): void;
  /** A topic has come, gone or changed. */
  onTopicChange(): void;
}

/** Keeps a source for each partition that a consumer's subscriptions take and that it may read. */
export class FollowedTopics {
  readonly #catalog: Catalog;
  readonly #owner: SourceOwner;
  /** By the subscription's incarnation and then by the topic's name, in the order of the partitions. */
  readonly #sources = new Map<string, Map<string, Source[]>>();
  readonly #retired = new Map<string, Source>();
  #listeners: (() => void)[] = [];

  constructor(catalog: Catalog, owner: SourceOwner) {
    this.#catalog = catalog;
    this.#owner = owner;
  }

  /** No longer followed, but with deliveries that may be open, which a disconnect must end. */
  get retired(): Iterable<Source> {
    return this.#retired.values();
  }

  /** It goes through all their topics. From then on it looks only at each topic that changes. */
  follow(subscriptions: readonly Subscription[], mayRead: MayRead): void {
    const catalog = this.#catalog;
    this.stop();
    const wanted = new Set(subscriptions.map(({ incarnation }) => incarnation));
    for (const [incarnation, byTopic] of this.#sources) {
      if (wanted.has(incarnation)) continue;
      for (const sources of byTopic.values()) for (const each of sources) this.#drop(each);
      this.#sources.delete(incarnation);
    }
    this.#listeners = subscriptions.map((subscription) => {
      const { tenant, topic: pattern, incarnation } = subscription;
      const names = new Set(this.#sources.get(incarnation)?.keys());
      for (const { name } of catalog.topicsMatching(tenant, pattern)) names.add(name);
      for (const name of names) this.#review(subscription, name, mayRead);
      return catalog.onTopicChange(tenant, pattern, (name) => {
        this.#review(subscription, name, mayRead);
        this.#forgetDeleted();
        this.#owner.onTopicChange();
      });
    });
    this.#forgetDeleted();
  }

  /** Takes no more notice of topics that come and go. */
  stop(): void {
    for (const stop of this.#listeners.splice(0)) stop();
  }

  #review(subscription: Subscription, name: string, mayRead: MayRead): void {
    const owner = this.#owner;
    const byTopic = entryOf(this.#sources, subscription.incarnation, () => new Map());
    const found = this.#catalog.topic(subscription.tenant, name);
    const topic = found && mayRead(name) ? found : undefined;
    const old = byTopic.get(name);
    if (old && old[0]?.topic.incarnation !== topic?.incarnation) {
      for (const source of old) this.#drop(source);
      byTopic.delete(name);
    }
    if (!topic) return;
    const sources = entryOf(byTopic, name, () => []);
    for (const source of sources) {
      const { generation, pausedFor } = source.subscription;
      source.subscription = subscription;
      if (generation !== subscription.generation || pausedFor !== subscription.pausedFor)
        owner.restart(source);
    }
    while (sources.length < topic.partitions)
      sources.push(this.#add(subscription, topic, sources.length));
  }

  #add(subscription: Subscription, topic: Topic, partition: number): Source {
    const source = new Source(subscription, topic, partition, this.#owner.serial());
    if (this.#retired.size > 0) {
      source.open = this.#retired.get(source.name)?.open ?? 0;
      this.#retired.delete(source.name);
    }
    this.#owner.add(source);
    return source;
  }

  #drop(source: Source): void {
    if (source.open > 0) this.#retired.set(source.name, source);
    this.#owner.drop(source);
  }

  #forgetDeleted(): void {
    for (const [name, { subscription, topic }] of this.#retired) {
      const exists =
        this.#catalog.subscriptionByIncarnation(topic.tenant, subscription.incarnation) &&
        this.#catalog.topicByIncarnation(topic.tenant, topic.incarnation);
      if (!exists) this.#retired.delete(name);
    }
  }
}
