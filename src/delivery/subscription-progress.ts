import { type CursorReport, partitionAddresses } from '../actors/topics/protocol.js';
import { sum } from '../lib/collections.js';
import { formatCursorId, formatDeliveryId } from '../model/delivery-id.js';
import type { Subscription } from '../model/subscription.js';
import type { DeliveryDependencies } from './dependencies.js';

/** Asks each of a subscription's cursors, and adds them up. */
export async function progressOf(
  { catalog, node, clock }: DeliveryDependencies,
  { tenant, topic: pattern, incarnation, generation }: Subscription,
) {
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
          // Acking it lets the key move on without the event.
          const deliveryId = formatDeliveryId(cursorId, offset, deliveryCount);
          return { ...blocked, topic: topic.name, partition, offset, deliveryId };
        });
        return { report, blockedKeys };
      }),
    ),
  );
  const reports = cursors.map(({ report }) => report);
  return {
    ...totalsOf(reports, clock.wallMs()),
    blockedKeys: cursors.flatMap(({ blockedKeys }) => blockedKeys),
    expired: sum(reports, ({ expired }) => expired),
    unreadable: sum(reports, ({ unreadable }) => unreadable),
  };
}

/** Adds up the cursors of one subscription. */
export function totalsOf(reports: readonly CursorReport[], nowMs: number) {
  const oldestMs = reports.reduce(
    (ms, report) => Math.min(ms, report.oldestUnackedAtMs ?? ms),
    Infinity,
  );
  return {
    /** Unsettled and unread events. Filters have not yet been applied to the unread ones. */
    backlog: sum(reports, ({ unread, unsettled }) => unread + unsettled),
    inFlight: sum(reports, ({ inFlight }) => inFlight),
    oldestUnackedAgeMs: oldestMs === Infinity ? null : Math.max(0, nowMs - oldestMs),
    /** An estimate of the disk that it keeps from the default retention. */
    retainedBytes: sum(reports, ({ retainedBytes }) => retainedBytes),
    deadLettered: sum(reports, ({ deadLettered }) => deadLettered),
    lostToRetention: sum(reports, ({ lostToRetention }) => lostToRetention),
  };
}
