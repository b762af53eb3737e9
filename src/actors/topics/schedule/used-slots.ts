import type { Topic } from '../../../model/topic.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { MetaStore } from '../../../storage/ports/index.js';
import { scoped } from '../../../storage/ports/meta-keys.js';
import { updateMeta } from '../../../storage/ports/meta-update.js';
import type { Catalog } from '../catalog.js';
import { type ScheduleAddress, scheduleAddress } from './protocol.js';

// The meta store says which schedule actors have ever stored anything. So a scrape, a search or a
// deletion starts none for the topics that delay nothing.

type TopicId = Pick<Topic, 'tenant' | 'incarnation'>;

const USED_SLOTS = 'scheduled/';
const slotsFormat = defineFormat<TopicId & { slots: number[] }>("a topic's schedule actors", 1);
const keyOf = ({ tenant, incarnation }: TopicId) => USED_SLOTS + scoped(tenant, incarnation);

export async function markSlot(meta: MetaStore, topic: TopicId, slot: number, isUsed: boolean) {
  await updateMeta(meta, keyOf(topic), slotsFormat, (stored) => {
    const before = stored?.slots ?? [];
    if (before.includes(slot) === isUsed) return stored;
    const slots = isUsed ? [...before, slot] : before.filter((other) => other !== slot);
    const { tenant, incarnation } = topic;
    return slots.length > 0 ? { tenant, incarnation, slots } : undefined;
  });
}

/** As of the meta store's last `sync`. */
export async function usedAddresses(meta: MetaStore, topic: Topic): Promise<ScheduleAddress[]> {
  const entry = await meta.get(keyOf(topic));
  const slots = entry ? slotsFormat.decode(entry.value).slots : [];
  return slots.map((slot) => scheduleAddress(topic, slot));
}

/** The same for all topics, or for one tenant's. */
export async function allUsedAddresses(
  meta: MetaStore,
  catalog: Catalog,
  ofTenant?: string,
): Promise<{ topic: Topic; address: ScheduleAddress }[]> {
  const entries = await meta.list(USED_SLOTS + (ofTenant ? scoped(ofTenant, '') : ''));
  return entries.flatMap(({ value }) => {
    const { tenant, incarnation, slots } = slotsFormat.decode(value);
    const topic = catalog.topicByIncarnation(tenant, incarnation);
    return topic ? slots.map((slot) => ({ topic, address: scheduleAddress(topic, slot) })) : [];
  });
}
