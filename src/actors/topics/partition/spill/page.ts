import { entryOf, sum } from '../../../../lib/collections.js';
import { type QueueId, queueIdOf } from '../cursor/key-queue.js';
import { retryAtMsOf } from '../cursor/policy.js';
import type { SpillOrder, SpillPage } from '../cursor/stored.js';
import type {
  CursorEnvironment,
  CursorPolicy,
  SteppedOver,
  Unsettled,
  UnsettledEvent,
} from '../cursor/types.js';

/** What a page has of one queue. */
export interface SpilledQueue extends Unsettled {
  readonly events: UnsettledEvent[];
  readonly steppedOver: SteppedOver[];
  /** Their indexes among the page's items. */
  readonly items: number[];
}

type Times = Pick<CursorEnvironment, 'nowMs' | 'wallMs'>;

/** What of a policy decides when a spilled queue is due. */
export function policyKeyOf({ ordering, maxAttempts, onExhausted, flows }: CursorPolicy): string {
  const key = `${ordering === 'none' ? 'none' : 'key'} ${maxAttempts} ${onExhausted}`;
  return flows?.postponedFor ? `${key} ${flows.postponedFor}` : key;
}

/** The queues that are left in a page, with its orders carried out. */
export function queuesIn(
  { taken, orders }: Pick<SpillPage, 'taken' | 'orders'>,
  { events, steppedOver }: Unsettled,
  policy: CursorPolicy,
): Map<QueueId, SpilledQueue> {
  const queues = new Map<QueueId, SpilledQueue>();
  const queueFor = (id: QueueId, item: number) => {
    if ((taken[item >>> 3] ?? 0) & (1 << (item & 7))) return undefined;
    const queue = entryOf(queues, id, () => ({ events: [], steppedOver: [], items: [] }));
    queue.items.push(item);
    return queue;
  };
  events.forEach((event, at) =>
    queueFor(queueIdOf(event, policy), at)?.events.push(obey(event, orders)),
  );
  steppedOver.forEach((range, at) =>
    queueFor(range.key, events.length + at)?.steppedOver.push(range),
  );
  return queues;
}

/** When the queue has something to do. */
export function dueMsOf({ events }: SpilledQueue, policy: CursorPolicy, times: Times): number {
  const [first] = events;
  const isBlocked = ({ phase }: UnsettledEvent) => phase === 'blocked';
  if (policy.onExhausted === 'deadLetter' && events.some(isBlocked)) return 0;
  if (first?.phase === 'waiting')
    return Math.min(retryAtMsOf(first, policy), first.expiresAtMs + 1 - times.wallMs + times.nowMs);
  return first && isBlocked(first) && first.failures >= policy.maxAttempts ? Infinity : 0;
}

export function firstOffsetOf({ events, steppedOver }: Unsettled): number {
  return events[0]?.offset ?? steppedOver[0]?.first ?? Infinity;
}

/** Whether a queue starts with an event that has been delivered before. */
export function wasSent({ events }: Unsettled): boolean {
  return events[0]?.deliveryCount !== 0;
}

/** The page once only these of its queues are left. */
export function summarise(
  { start, end, orders, flow }: Pick<SpillPage, 'start' | 'end' | 'orders' | 'flow'>,
  queues: readonly SpilledQueue[],
  policy: CursorPolicy,
  times: Times,
): SpillPage {
  const taken = new Uint8Array(queues.length > 0 ? Math.ceil((end - start) / 8) : 0).fill(0xff);
  const left = {
    items: 0,
    events: 0,
    blocked: 0,
    firstOffset: Infinity,
    dueMs: Infinity,
    firstSent: Infinity,
    firstUnsent: Infinity,
    unsent: 0,
  };
  for (const queue of queues) {
    for (const item of queue.items)
      taken[item >>> 3] = (taken[item >>> 3] ?? 0) & ~(1 << (item & 7));
    left.items += queue.items.length;
    const events = queue.events.length + sum(queue.steppedOver, ({ count }) => count);
    left.events += events;
    const first = wasSent(queue) ? 'firstSent' : 'firstUnsent';
    left[first] = Math.min(left[first], firstOffsetOf(queue));
    if (!wasSent(queue)) left.unsent += events;
    left.blocked += sum(queue.events, ({ phase }) => Number(phase === 'blocked'));
    left.firstOffset = Math.min(left.firstOffset, firstOffsetOf(queue));
    left.dueMs = Math.min(left.dueMs, dueMsOf(queue, policy, times));
  }
  return { start, end, taken, ...left, policy: policyKeyOf(policy), orders, flow };
}

function obey(event: UnsettledEvent, orders: readonly SpillOrder[]): UnsettledEvent {
  if (event.phase === 'blocked' && orders.includes('unblock'))
    return { ...event, phase: 'waiting', dueMs: 0, failures: 0, reason: null };
  return orders.includes('endDelays') ? { ...event, dueMs: 0 } : event;
}
