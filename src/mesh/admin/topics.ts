import { partitionAddresses, topicAddress } from '../../actors/topics/protocol.js';
import { checkTopicName } from '../../model/names.js';
import type { Topic, TopicSettings } from '../../model/topic.js';
import { topicNotFound } from '../../publishing/topics.js';
import type { RequestContext } from '../../security/gate/index.js';
import type { LogExtent } from '../../storage/ports/index.js';
import { Operations } from '../dependencies.js';

export interface TopicReport {
  readonly topic: Topic;
  readonly partitions: readonly LogExtent[];
}

export class TopicAdmin extends Operations {
  async list(context: RequestContext): Promise<Topic[]> {
    await this.deps.gate.checkAdmin(context, { action: 'list topics', isRead: true });
    await this.deps.catalog.fresh();
    return this.deps.catalog.topics(context.tenant).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  async describe(context: RequestContext, name: string): Promise<TopicReport> {
    const { catalog } = this.deps;
    await this.#check(context, name, 'show');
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
    const { node, decoding, spreadDefinitions } = this.deps;
    await this.#check(context, name, 'define');
    if (settings.framing) await decoding.checkFraming(settings.framing);
    const topic = await node.ask(topicAddress(context.tenant, name), 'define', settings);
    // Each node validates what is published through it.
    if (settings.framing !== undefined) await spreadDefinitions(null);
    return this.#report(topic);
  }

  /** Its subscriptions stay, and start at the beginning of a new topic of that name. */
  async remove(context: RequestContext, name: string): Promise<void> {
    await this.#check(context, name, 'delete');
    const existed = await this.deps.node.ask(topicAddress(context.tenant, name), 'remove', null);
    if (!existed) throw topicNotFound(name);
  }

  async #check(context: RequestContext, name: string, verb: string): Promise<void> {
    await this.deps.gate.checkAdmin(context, {
      action: `${verb} topic`,
      topic: name,
      isRead: verb === 'show',
    });
    checkTopicName(name, 'name');
  }

  async #report(topic: Topic): Promise<TopicReport> {
    const reports = partitionAddresses(topic).map((to) => this.deps.node.ask(to, 'describe', null));
    return { topic, partitions: await Promise.all(reports) };
  }
}
