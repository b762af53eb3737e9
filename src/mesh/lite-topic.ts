import { liteAddress } from '../actors/topics/protocol.js';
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
  if (!core.autoCreate && !core.catalog.topic(tenant, topic)) await useTopic(core, tenant, topic);
  return liteAddress(tenant, topic, lite);
}
