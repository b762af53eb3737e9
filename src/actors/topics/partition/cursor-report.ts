import type { PartitionLog } from '../log/partition-log.js';
import type { CursorReport } from '../protocol.js';
import type { Cursor } from './cursor/cursor.js';
import type { UnsettledEvent } from './cursor/types.js';

const BLOCKED_REPORTED_MAX = 100;

export async function reportOn(
  cursor: Cursor,
  log: PartitionLog,
  unsettledMax: number,
): Promise<CursorReport> {
  const unsettled = [...cursor.unsettled()];
  const { firstOffset, endOffset, bytes } = log.extent;
  const unread = Math.max(0, endOffset - cursor.position);
  const retained = Math.max(0, endOffset - cursor.settledBefore);
  const isFull = unsettled.length >= unsettledMax;
  const [oldest] =
    unsettled.length + unread > 0 ? await log.reader.lookUp([cursor.settledBefore]) : [];

  const stalling = isFull && cursor.policy.ordering !== 'none' && headOfLongestQueue(unsettled);
  const blocking = unsettled.filter((event) => event.phase === 'blocked' && event !== stalling);
  if (stalling) blocking.unshift(stalling);

  return {
    ...cursor.counts,
    settledBefore: cursor.settledBefore,
    unread,
    unsettled: unsettled.length,
    inFlight: unsettled.filter(({ phase }) => phase === 'leased').length,
    retainedBytes: Math.round((bytes * retained) / Math.max(1, endOffset - firstOffset)),
    oldestUnackedAtMs: oldest?.timeMs ?? null,
    blocked: blocking.slice(0, BLOCKED_REPORTED_MAX).map((event) => ({
      key: event.key,
      lease: [event.offset, event.deliveryCount],
      attempts: event.failures,
      reason: event.reason ?? 'the events waiting behind it have filled the cursor',
    })),
  };
}

function headOfLongestQueue(
  unsettled: readonly Readonly<UnsettledEvent>[],
): Readonly<UnsettledEvent> | undefined {
  const lengths = new Map<string, number>();
  let longest = { key: '', length: 1 };
  for (const { key } of unsettled) {
    if (key === null) continue;
    const length = (lengths.get(key) ?? 0) + 1;
    lengths.set(key, length);
    if (length > longest.length) longest = { key, length };
  }
  return unsettled.find(({ key }) => key === longest.key);
}
