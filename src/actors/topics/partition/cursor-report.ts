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
  const entries = [...cursor.entries()];
  const { firstOffset, endOffset, bytes } = log.extent;
  const unread = Math.max(0, endOffset - cursor.position);
  const retained = Math.max(0, endOffset - cursor.settledBefore);
  const isFull = entries.length >= unsettledMax;
  const [oldest] =
    entries.length + unread > 0 ? await log.reader.lookUp([cursor.settledBefore]) : [];

  const culprit = isFull && cursor.policy.ordering !== 'none' && headOfLongestLane(entries);
  const blocking = entries.filter((entry) => entry.phase === 'blocked' && entry !== culprit);
  if (culprit) blocking.unshift(culprit);

  return {
    ...cursor.counts,
    settledBefore: cursor.settledBefore,
    unread,
    unsettled: entries.length,
    inFlight: entries.filter(({ phase }) => phase === 'leased').length,
    retainedBytes: Math.round((bytes * retained) / Math.max(1, endOffset - firstOffset)),
    oldestUnackedAtMs: oldest?.timeMs ?? null,
    blocked: blocking.slice(0, BLOCKED_REPORTED_MAX).map((entry) => ({
      key: entry.key,
      lease: [entry.offset, entry.deliveryCount],
      attempts: entry.failures,
      reason: entry.reason ?? 'the events waiting behind it have filled the cursor',
    })),
  };
}

function headOfLongestLane(
  entries: readonly Readonly<UnsettledEvent>[],
): Readonly<UnsettledEvent> | undefined {
  const lengths = new Map<string, number>();
  let longest = { key: '', length: 1 };
  for (const { key } of entries) {
    if (key === null) continue;
    const length = (lengths.get(key) ?? 0) + 1;
    lengths.set(key, length);
    if (length > longest.length) longest = { key, length };
  }
  return entries.find(({ key }) => key === longest.key);
}
