import {
  partitionAddresses,
  type PartitionReport,
  topicAddress,
} from '../actors/topics/protocol.js';
import { checkTopicName } from '../model/names.js';
import type { Topic, TopicSettings } from '../model/topic.js';
import type { RequestContext } from '../security/gate.js';
import { type Core, topicNotFound } from './core.js';

export interface TopicReport {
  readonly topic: Topic;
  readonly partitions: readonly PartitionReport[];
}

export class TopicAdmin {
  readonly #core: Core;

  constructor(core: Core) {
    this.#core = core;
  }

  async list(context: RequestContext): Promise<Topic[]> {
    this.#core.gate.check(context, 'ADMIN');
    await this.#core.catalog.fresh();
    return this.#core.catalog.topics(context.tenant).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  async describe(context: RequestContext, name: string): Promise<TopicReport> {
    const { catalog } = this.#core;
    this.#check(context, name);
    await catalog.fresh();
    const topic = catalog.topic(context.tenant, name);
    if (!topic) throw topicNotFound(name);
    return this.#report(topic);
  }

  /** Creates the topic, or merges the settings into it. */
  async define(
    context: RequestContext,
    name: string,
    settings: Partial<TopicSettings>,
  ): Promise<TopicReport> {
    this.#check(context, name);
    return this.#report(
      await this.#core.node.ask(topicAddress(context.tenant, name), 'define', settings),
    );
  }

  /** Its subscriptions stay, and start at the beginning of a new topic of that name. */
  async remove(context: RequestContext, name: string): Promise<void> {
    this.#check(context, name);
    const existed = await this.#core.node.ask(topicAddress(context.tenant, name), 'remove', null);
    if (!existed) throw topicNotFound(name);
  }

  #check(context: RequestContext, name: string): void {
    this.#core.gate.check(context, 'ADMIN');
    checkTopicName(name, 'name');
  }

  async #report(topic: Topic): Promise<TopicReport> {
    const reports = partitionAddresses(topic).map((to) =>
      this.#core.node.ask(to, 'describe', null),
    );
    return { topic, partitions: await Promise.all(reports) };
  }
}
