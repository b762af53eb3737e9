import { partitionAddress, type Settlement } from '../../actors/topics/protocol.js';
import { entryOf } from '../../lib/collections.js';
import {
  type CursorId,
  type LeaseId,
  parseCursorId,
  splitDeliveryId,
} from '../../model/delivery-id.js';
import { hasCode, MeshError } from '../../model/errors.js';
import type { Topic } from '../../model/topic.js';
import type { RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';

/** A reason is kept in the cursor and copied into the dead letter, so the rest is cut off. */
const REASON_LENGTH_MAX = 512;

interface CursorLeases {
  readonly cursor: CursorId;
  readonly ids: string[];
  readonly leases: LeaseId[];
}

/** Acks, nacks and extensions. A delivery id is enough to find its partition from any node. */
export class Settling {
  readonly #deps: OperationDependencies;

  constructor(deps: OperationDependencies) {
    this.#deps = deps;
  }

  /** Resolves, once the outcome is on disk, to the ids that were stale. */
  async settle(
    context: RequestContext,
    ids: readonly string[],
    settlement: Settlement,
  ): Promise<string[]> {
    const groups = groupByCursor(ids);
    const topics = await this.#admit(context, groups, settlement.kind);
    const bounded = withShortReason(settlement);
    const stale = await Promise.all(
      groups.map((group, index) => this.#settleAt(topics[index], group, bounded)),
    );
    return stale.flat();
  }

  /** Resolves to each group's topic. Another tenant's is as unknown as one that was deleted. */
  async #admit(context: RequestContext, groups: readonly CursorLeases[], action: string) {
    const { catalog, gate } = this.#deps;
    const { tenant } = context;
    const lookUp = () =>
      groups.map(({ cursor }) => catalog.topicByIncarnation(tenant, cursor.topic));
    // A ticket is good for the subscriptions of one client.
    const ticketed = context.proof.claims.ticket?.clientId;
    if (lookUp().includes(undefined) || ticketed !== undefined) await catalog.fresh();
    const own = ticketed === undefined ? [] : catalog.subscriptionsOf(tenant, ticketed);
    const isOwn = ({ cursor }: CursorLeases) =>
      own.some(({ incarnation }) => incarnation === cursor.subscription);
    const clientId = groups.every(isOwn) ? ticketed : undefined;

    const topics = lookUp();
    const names = new Set(topics.map((topic) => topic?.name));
    for (const topic of names.size > 0 ? names : [undefined]) {
      await gate.check(context, { operation: 'ACK', action, topic, clientId });
    }
    return topics;
  }

  async #settleAt(
    topic: Topic | undefined,
    group: CursorLeases,
    settlement: Settlement,
  ): Promise<string[]> {
    const { node } = this.#deps;
    const { cursor, ids, leases } = group;
    if (!topic || cursor.partition >= topic.partitions) return ids;
    const { subscription, generation } = cursor;
    try {
      const settle = { subscription, generation, leases, settlement };
      const places = await node.ask(partitionAddress(topic, cursor.partition), 'settle', settle);
      return places.flatMap((place) => ids[place] ?? []);
    } catch (error) {
      if (hasCode(error, 'SUBSCRIPTION_NOT_FOUND')) return ids;
      throw error;
    }
  }
}

function groupByCursor(ids: readonly string[]): CursorLeases[] {
  const groups = new Map<string, CursorLeases>();
  for (const id of ids) {
    const { cursorId, lease } = splitDeliveryId(id) ?? unknown(id);
    const group = entryOf(groups, cursorId, () => ({
      cursor: parseCursorId(cursorId) ?? unknown(id),
      ids: [],
      leases: [],
    }));
    group.ids.push(id);
    group.leases.push(lease);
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

function withShortReason(settlement: Settlement): Settlement {
  if (settlement.kind !== 'nack' || settlement.reason === undefined) return settlement;
  return { ...settlement, reason: settlement.reason.slice(0, REASON_LENGTH_MAX) };
}
