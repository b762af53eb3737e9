import type { LeaseId } from '../../../model/delivery-id.js';
import type { PartitionLog } from '../log/partition-log.js';
import type { Pull, Settle } from '../protocol.js';
import type { Cursor } from './cursor/cursor.js';
import { type QueuedEvent, queueIdOf } from './cursor/key-queue.js';
import type { CursorEnvironment, PullGrant } from './cursor/types.js';
import type { CursorState } from './cursor-state.js';

/** An ack settles its event however late it is, so one that was spilled has to come back first. */
export async function unspillAcked(
  { cursor, spill }: CursorState,
  log: PartitionLog,
  leases: readonly LeaseId[],
  env: CursorEnvironment,
): Promise<void> {
  const offsets = leases.map(([offset]) => offset).filter((offset) => !cursor.events.get(offset));
  if (offsets.length === 0) return;
  const { firstOffset } = spill;
  const candidates = offsets.filter((each) => firstOffset <= each && each < cursor.read.position);
  const logged = await log.reader.lookUp(candidates.sort((a, b) => a - b));
  await spill.takeAll(
    logged.flatMap((event) => (event ? queueIdOf(event, cursor.policy) : [])),
    env,
  );
}

/** Returns the indexes of the leases that were stale. */
export function applySettlement(
  cursor: Cursor,
  { leases, settlement }: Settle,
  ackTimeoutMs: number,
  env: CursorEnvironment,
): number[] {
  const stale: number[] = [];
  const running: QueuedEvent[] = [];
  leases.forEach((lease, index) => {
    if (settlement.kind === 'ack') {
      if (!cursor.ack(lease)) stale.push(index);
      return;
    }
    const event = cursor.leased(lease);
    if (!event) stale.push(index);
    else if (settlement.kind === 'reject') cursor.reject(event, settlement.reasons[index] ?? '');
    else running.push(event);
  });
  if (settlement.kind === 'nack') cursor.nack(running, settlement, env);
  if (settlement.kind === 'extend')
    cursor.extend(running, env.nowMs + (settlement.ackTimeoutMs ?? ackTimeoutMs));
  return stale;
}

/** A pull that waited for an owner can be overtaken, and knows nothing of the pulls after it. */
export function wasLost({ holder, serial }: PullGrant, pull: Pull): boolean {
  if (pull.lostAfter === null) return false;
  const isPredecessor = holder.isConnection && holder.id !== pull.holder.id;
  return isPredecessor || (serial > pull.lostAfter && serial < pull.serial);
}
