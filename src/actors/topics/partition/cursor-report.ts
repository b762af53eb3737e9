import { firstOf } from '../../../lib/collections.js';
import type { PartitionLog } from '../log/partition-log.js';
import type { CursorReport } from '../protocol.js';
import type { Dispatcher } from './dispatcher.js';
import { countHeld } from './flow-control/held-events.js';

/** Without `blockedMax`, it only counts the blocked events. */
export async function reportOn(
  dispatcher: Dispatcher,
  log: PartitionLog,
  blockedMax = 0,
): Promise<CursorReport> {
  dispatcher.catchUp();
  const { cursor, spill, unsettled, settledBefore } = dispatcher.state;
  const { events, read } = cursor;
  const { firstOffset, endOffset, bytes } = log.extent;
  const unread = Math.max(0, endOffset - read.position);
  const retained = Math.max(0, endOffset - settledBefore);
  const [oldest] = unsettled + unread > 0 ? await log.reader.lookUp([settledBefore]) : [];
  const inMemory = firstOf(events.blocked, blockedMax);
  const blocked = [...inMemory, ...(await spill.blocked(blockedMax - inMemory.length))];

  return {
    ...read.counts,
    settledBefore,
    unread,
    unsettled,
    inFlight: events.leases.open,
    waitingForLimit: countHeld(dispatcher.state, unread),
    retainedBytes: Math.round((bytes * retained) / Math.max(1, endOffset - firstOffset)),
    oldestUnackedAtMs: oldest?.timeMs ?? null,
    limitsReached: dispatcher.limitsReached,
    blockedCount: events.blocked.size + spill.totals.blocked,
    blocked: blocked
      .sort((a, b) => a.offset - b.offset)
      .map(({ key, offset, deliveryCount, failures, reason }) => ({
        key,
        lease: [offset, deliveryCount],
        attempts: failures,
        reason: reason ?? '',
      })),
  };
}
