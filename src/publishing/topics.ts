import { liteAddress, topicAddress } from '../actors/topics/protocol.js';
import type { MeshParts } from '../mesh/dependencies.js';
import { agentOfInbox } from '../model/agents/agent.js';
import { MeshError } from '../model/errors.js';
import { checkTopicName } from '../model/names.js';
import type { Topic } from '../model/topic.js';

// How a request finds the topic that it names.

export function topicNotFound(name: string): MeshError {
  return new MeshError(
    'TOPIC_NOT_FOUND',
    `there is no topic ${JSON.stringify(name)}; PUT /admin/topics/{name} creates one`,
  );
}

/** Finds a topic, which appears on first use unless `autoCreate` is off. */
export async function useTopic(core: MeshParts, tenant: string, name: string): Promise<Topic> {
  checkTopicName(name);
  await core.catalog.fresh();
  const topic = core.catalog.topic(tenant, name);
  if (topic) return topic;
  if (!core.autoCreate) throw topicNotFound(name);
  return core.node.ask(topicAddress(tenant, name), 'define', {});
}

export interface LiteTopic {
  /** The parent, which sets its retention. */
  readonly topic: string;
  readonly lite: string;
}

/** A lite topic needs no creating. Nor does its parent, unless `autoCreate` is off. */
export async function useLiteTopic(core: MeshParts, tenant: string, { topic, lite }: LiteTopic) {
  checkTopicName(topic);
  checkTopicName(lite, 'lite');
  const mayBeMissing = !core.autoCreate && !core.catalog.topic(tenant, topic);
  if (mayBeMissing && !(await isOfSessionAgent(core, tenant, topic)))
    await useTopic(core, tenant, topic);
  return liteAddress(tenant, topic, lite);
}

/** Such an agent has no inbox, but its lite topics have that name as their parent. */
async function isOfSessionAgent({ directory }: MeshParts, tenant: string, topic: string) {
  const name = agentOfInbox(topic);
  return name !== undefined && (await directory.find(tenant, name))?.sessions !== undefined;
}
