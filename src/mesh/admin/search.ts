import { type EventQuery, LogSearch } from '../../delivery/event-search.js';
import { MeshError } from '../../model/errors.js';
import { checkTopicName, deadLetterTopicOf, isDeadLetterTopic } from '../../model/names.js';
import { topicNotFound } from '../../publishing/topics.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

export class EventSearch extends Operations {
  async find(context: RequestContext, query: EventQuery) {
    const { catalog } = this.deps;
    const { tenant } = context;
    const { topic: name, id, key, either } = query;
    await this.deps.gate.checkAdmin(context, { action: 'trace', topic: name, isRead: true });
    if (!id && !key && !either)
      throw new MeshError('INVALID_REQUEST', 'say what to look for: id, key, or q for either');
    if (name !== undefined) checkTopicName(name);
    await catalog.fresh();
    const all = catalog.topics(tenant);
    const topics = all.filter((topic) =>
      name === undefined ? !isDeadLetterTopic(topic.name) : topic.name === name,
    );
    // Dead letters outlast their originals, and even their topic.
    const deadLetterTopics = all.filter((topic) =>
      name === undefined ? isDeadLetterTopic(topic.name) : topic.name === deadLetterTopicOf(name),
    );
    if (name !== undefined && topics.length + deadLetterTopics.length === 0)
      throw topicNotFound(name);
    return new LogSearch(this.deps).find(tenant, { topics, deadLetterTopics }, query);
  }
}
