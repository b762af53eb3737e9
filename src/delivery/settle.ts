import {
  type AckOutcome,
  type FollowUp,
  partitionAddress,
  type Settlement,
} from '../actors/topics/protocol.js';
import { entryOf } from '../lib/collections.js';
import {
  type CursorId,
  cursorPrefixOf,
  type LeaseId,
  parseCursorId,
  parseLeaseId,
} from '../model/delivery-id.js';
import { hasCode, MeshError } from '../model/errors.js';
import type { Topic } from '../model/topic.js';
import type { DeliveryDependencies } from './dependencies.js';

/** A reason is kept in the cursor and copied into the dead letter, so the rest is cut off. */
const REASON_LENGTH_MAX = 512;

export interface CursorLeases {
  readonly cursor: CursorId;
  readonly ids: string[];
  readonly leases: LeaseId[];
}

export function groupByCursor(ids: readonly string[]): CursorLeases[] {
  const groups = new Map<string, CursorLeases>();
  let group: CursorLeases | undefined;
  let prefix = '';
  for (const id of ids) {
    // Ids mostly come in runs of one cursor.
    if (!group || !id.startsWith(prefix)) {
      prefix = cursorPrefixOf(id);
      group = entryOf(groups, prefix, () => ({
        cursor: parseCursorId(prefix.slice(0, -1)) ?? unknown(id),
        ids: [],
        leases: [],
      }));
    }
    group.ids.push(id);
    group.leases.push(parseLeaseId(id, prefix.length) ?? unknown(id));
  }
  return [...groups.values()];
}

function unknown(id: string): never {
  const quoted = JSON.stringify(id.slice(0, 80));
  throw new MeshError(
    'DELIVERY_NOT_FOUND',
    `unknown deliveryId ${quoted}; send it as it was delivered`,
  );
}

/** Resolves, once the outcome is on disk, to the ids that were stale. */
export async function settleAtCursor(
  { node }: DeliveryDependencies,
  topic: Topic | undefined,
  { cursor, ids, leases }: CursorLeases,
  settlement: Settlement,
): Promise<string[]> {
  if (!topic || cursor.partition >= topic.partitions) return ids;
  const { subscription, generation } = cursor;
  try {
    const settle = { subscription, generation, leases, settlement: withShortReason(settlement) };
    const stale = await node.ask(partitionAddress(topic, cursor.partition), 'settle', settle);
    return stale.flatMap((index) => ids[index] ?? []);
  } catch (error) {
    if (hasCode(error, 'SUBSCRIPTION_NOT_FOUND')) return ids;
    throw error;
  }
}

/** The same for the ack of one delivery, which commits together with its follow-ups. */
export async function ackWithFollowUps(
  { node }: DeliveryDependencies,
  topic: Topic | undefined,
  { cursor, leases: [lease] }: CursorLeases,
  followUps: readonly FollowUp[],
): Promise<AckOutcome> {
  const stale = { isStale: true, isPublished: false };
  if (!topic || !lease || cursor.partition >= topic.partitions) return stale;
  const { subscription, generation, partition } = cursor;
  const ack = { subscription, generation, lease, followUps };
  try {
    return await node.ask(partitionAddress(topic, partition), 'ackAndPublish', ack);
  } catch (error) {
    if (hasCode(error, 'SUBSCRIPTION_NOT_FOUND')) return stale;
    throw error;
  }
}

function withShortReason(settlement: Settlement): Settlement {
  if (settlement.kind !== 'nack' || settlement.reason === undefined) return settlement;
  return { ...settlement, reason: settlement.reason.slice(0, REASON_LENGTH_MAX) };
}
