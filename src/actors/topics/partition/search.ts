import type { LoggedEvent, PartitionLog } from '../log/partition-log.js';
import type { DeliveryStatus, SearchQuery, SearchPage, SearchHit } from '../search-protocol.js';
import type { UnsettledEvent } from './cursor/types.js';
import type { Dispatcher } from './dispatcher.js';

/** What one turn reads, so that a search does not hold up the partition's writes. */
const STRETCH_EVENTS = 1000;
const STRETCH_BYTES = 2 * 1024 * 1024;

/** What became of an event that a cursor has passed, unless it was acked. */
const GIVEN_UP = {
  deadLettered: ['dead', 'its dead letter was not found'],
  expired: ['expired', null],
  lostToRetention: ['lost', 'a retention limit took it before it was read'],
  unreadable: ['lost', 'it could not be read from storage'],
  unknown: ['unknown', 'it is settled, but too long ago to say whether by an ack'],
} as const;

interface Place {
  readonly log: PartitionLog;
  readonly desk: { isResolved(offset: number): boolean };
  readonly dispatchers: readonly Dispatcher[];
  readonly nowMs: number;
}

export async function search(query: SearchQuery, place: Place): Promise<SearchPage> {
  const { log, desk, dispatchers, nowMs } = place;
  const { extent } = log;
  const floor = Math.max(query.firstOffset, extent.firstOffset);
  const end = Math.min(query.endOffset, extent.endOffset);
  const eventsPerByte = (extent.endOffset - extent.firstOffset) / Math.max(1, extent.bytes);
  const start = Math.max(
    floor,
    end - Math.min(STRETCH_EVENTS, Math.ceil(STRETCH_BYTES * eventsPerByte)),
  );

  let found: LoggedEvent[] = [];
  for (let offset = start; offset < end;) {
    const { events, nextOffset } = await log.reader.scan(offset, end - offset);
    found = [
      ...found,
      ...events.filter((event) => event.offset < end && isMatch(event, query)),
    ].slice(-query.max);
    offset = Math.max(nextOffset, log.extent.firstOffset);
  }
  const hits = found.toReversed().map((event): SearchHit => {
    const { offset, timeMs, json, trace, note = null } = event;
    const readers = dispatchers.filter((reader) => note?.kind !== 'replay' || reader.wants(event));
    const statuses = readers.map((reader) => ({
      subscriptionId: reader.subscription.id,
      ...statusOf(event, reader, nowMs),
    }));
    return {
      offset,
      timeMs,
      json,
      trace,
      note,
      isResolved: note?.kind === 'dead' && desk.isResolved(offset),
      statuses,
    };
  });
  const next = found.length === query.max ? (found[0]?.offset ?? start) : start;
  return { hits, endOffset: next > floor ? next : 0 };
}

function isMatch({ attributes }: LoggedEvent, { id, key, either }: SearchQuery): boolean {
  const own = { id: attributes.id, key: String(attributes.partitionkey ?? '') };
  return (
    (id ?? own.id) === own.id &&
    (key ?? own.key) === own.key &&
    (either === null || either === own.id || either === own.key)
  );
}

function statusOf(
  event: LoggedEvent,
  reader: Dispatcher,
  nowMs: number,
): Omit<DeliveryStatus, 'subscriptionId'> {
  const { cursor, subscription, start } = reader;
  const entries = [...cursor.entries()];
  const entry = entries.find(({ offset }) => offset === event.offset);
  const is = (state: DeliveryStatus['state'], detail: string | null = null) => ({
    state,
    detail,
    attempts: entry?.failures ?? null,
  });

  if (entry?.phase === 'leased') return is('in flight', `until ${timeOf(entry.dueMs)}`);
  if (entry?.phase === 'blocked') return is('blocked', entry.reason);
  if (entry?.phase === 'pendingDeadLetter') return is('dead', entry.reason);
  if (event.offset < start) {
    return subscription.generation === 0
      ? is('skipped', 'the subscription starts after it')
      : is('unknown', 'a seek went past it');
  }
  if (!entry && event.offset < cursor.position) return is(...settledStateOf(event, reader));
  if (!entry && !reader.wants(event)) return is('filtered');
  if (event.expiresAtMs < nowMs) return is('expired');

  const isAhead = ({ key, offset }: Readonly<UnsettledEvent>) =>
    key !== null && key === event.key && offset < event.offset;
  const blocker =
    subscription.options.ordering !== 'none' &&
    entries.find((other) => other.phase === 'blocked' && isAhead(other));
  if (blocker) return is('blocked', `behind offset ${blocker.offset} of its key`);
  if (subscription.pausedFor !== null) return is('waiting', subscription.pausedFor);
  return is(
    'waiting',
    entry && entry.dueMs > nowMs ? `for a retry at ${timeOf(entry.dueMs)}` : null,
  );
}

function settledStateOf(
  event: LoggedEvent,
  reader: Dispatcher,
): readonly [state: DeliveryStatus['state'], detail: string | null] {
  const cause = reader.causeOfGivingUp(event.offset);
  if (cause === 'deadLettered' || cause === 'expired') return GIVEN_UP[cause];
  if (event.timeMs <= (reader.subscription.filtersChangedAtMs ?? -Infinity))
    return ['unknown', 'it is settled, but the filters have changed since it was stored'];
  if (!reader.wants(event)) return ['filtered', null];
  return cause ? GIVEN_UP[cause] : ['acked', null];
}

const timeOf = (ms: number) => new Date(ms).toISOString();
