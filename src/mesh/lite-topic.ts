import { liteAddress } from '../actors/topics/protocol.js';
import { agentOfInbox } from '../model/agents/agent.js';
import { checkTopicName } from '../model/names.js';
import { type MeshParts, useTopic } from './parts.js';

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
