import { partitionAddresses } from '../actors/topics/protocol.js';
import { sum } from '../lib/collections.js';
import { formatCursorId, formatDeliveryId } from '../model/delivery-id.js';
import type { Subscription } from '../model/subscription.js';
import { type CursorTotals, totalsOf } from './cursor-totals.js';
import type { DeliveryDependencies } from './dependencies.js';

export interface BlockedKey {
  readonly key: string | null;
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  /** Acking it lets the key move on without the event. */
  readonly deliveryId: string;
  readonly attempts: number;
  readonly reason: string;
}

export interface SubscriptionProgress extends CursorTotals {
  readonly blockedKeys: readonly BlockedKey[];
  readonly expired: number;
  readonly unreadable: number;
}

/** Asks each of a subscription's cursors, and adds them up. */
export async function progressOf(
  { catalog, node, clock }: DeliveryDependencies,
  { tenant, topic: pattern, incarnation, generation }: Subscription,
): Promise<SubscriptionProgress> {
  const cursors = await Promise.all(
    catalog.topicsMatching(tenant, pattern).flatMap((topic) =>
      partitionAddresses(topic).map(async (address, partition) => {
        const report = await node.ask(address, 'describeCursor', incarnation);
        const cursorId = formatCursorId({
          subscription: incarnation,
          generation,
          topic: topic.incarnation,
          partition,
        });
        const blockedKeys = report.blocked.map(({ lease: [offset, deliveryCount], ...blocked }) => {
          const deliveryId = formatDeliveryId(cursorId, offset, deliveryCount);
          return { ...blocked, topic: topic.name, partition, offset, deliveryId };
        });
        return { report, blockedKeys };
      }),
    ),
  );
  const reports = cursors.map(({ report }) => report);
  return {
    ...totalsOf(reports, clock.now()),
    blockedKeys: cursors.flatMap(({ blockedKeys }) => blockedKeys),
    expired: sum(reports, ({ expired }) => expired),
    unreadable: sum(reports, ({ unreadable }) => unreadable),
  };
}
