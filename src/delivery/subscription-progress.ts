import type { CursorReport } from '../actors/topics/protocol.js';
import { askPartitions } from '../actors/topics/subscription/partitions.js';
import { sum } from '../lib/collections.js';
import { formatCursorId, formatDeliveryId } from '../model/delivery-id.js';
import { CURSOR_LIMITS, type Subscription } from '../model/subscription.js';
import type { DeliveryDependencies } from './dependencies.js';

/** Asks each of a subscription's cursors, and adds them up. */
export async function progressOf(
  { catalog, node, clock }: DeliveryDependencies,
  subscription: Subscription,
) {
  const { incarnation, generation } = subscription;
  const asking = { ask: node.ask, catalog };
  const answers = await askPartitions(asking, subscription, 'describeCursor', incarnation);
  const blockedKeys = answers.flatMap(({ topic, partition, answer }) =>
    answer.blocked.map(({ lease: [offset, deliveryCount], ...blocked }) => {
      const cursorId = formatCursorId({
        subscription: incarnation,
        generation,
        topic: topic.incarnation,
        partition,
      });
      // Acking it lets the key move on without the event.
      const deliveryId = formatDeliveryId(cursorId, offset, deliveryCount);
      return { ...blocked, topic: topic.name, partition, offset, deliveryId };
    }),
  );
  const reports = answers.map(({ answer }) => answer);
  return {
    ...totalsOf(reports, clock.wallMs()),
    blockedKeys,
    limitsReached: CURSOR_LIMITS.filter((limit) =>
      reports.some(({ limitsReached }) => limitsReached.includes(limit)),
    ),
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
    waitingForLimit: sum(reports, ({ waitingForLimit }) => waitingForLimit),
    oldestUnackedAgeMs: oldestMs === Infinity ? null : Math.max(0, nowMs - oldestMs),
    /** An estimate of the disk that it keeps from the default retention. */
    retainedBytes: sum(reports, ({ retainedBytes }) => retainedBytes),
    deadLettered: sum(reports, ({ deadLettered }) => deadLettered),
    lostToRetention: sum(reports, ({ lostToRetention }) => lostToRetention),
  };
}
