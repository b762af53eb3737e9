import { sum } from '../../../../lib/collections.js';
import type { LimitName } from '../../../../model/subscription.js';
import type { LoggedEvent } from '../../log/partition-log.js';
import type { KeyQueue } from '../cursor/key-queue.js';
import { labelOf } from '../cursor/policy.js';
import type { CursorState } from '../cursor-state.js';

// What an operator is told of the events that wait for a limit.

const eventsIn = ({ size, steppedOver }: KeyQueue) => size + (steppedOver?.count ?? 0);
const isPostponed = ({ next }: KeyQueue) => next?.deliveryCount === 0;

/** `unread` events count only if a limit is holding back every flow. */
export function countHeld({ cursor, spill, unsettled }: CursorState, unread: number): number {
  const { schedule, leases } = cursor.events;
  const { flows, stalled } = schedule;
  if (!flows?.policy.isLimited) return 0;
  const pages = spill.summaries();
  const timed = pages.filter(({ flow }) => flow === undefined);
  const postponed =
    sum([...stalled.keys()].filter(isPostponed), eventsIn) + sum(timed, ({ unsent = 0 }) => unsent);
  if (flows.heldBy) {
    const waitingForTime = sum(stalled.keys(), eventsIn) + sum(timed, ({ events }) => events);
    return unread + unsettled - leases.open - waitingForTime + postponed;
  }
  const held = flows.all().filter(({ heldBy }) => heldBy);
  const labels = new Set<string | undefined>(held.map(({ label }) => label));
  const inMemory = sum(held, ({ queues }) => sum(queues.entries(), ({ value }) => eventsIn(value)));
  return postponed + inMemory + sum(pages, ({ flow, events }) => (labels.has(flow) ? events : 0));
}

/** The limit that an unsettled event is waiting for, if any. */
export function limitOn({ cursor }: CursorState, event: LoggedEvent): LimitName | undefined {
  const { flows } = cursor.events.schedule;
  const own = cursor.events.get(event.offset);
  if (!flows) return undefined;
  if (own && cursor.events.schedule.stalled.has(own.queue) && isPostponed(own.queue))
    return 'rateLimit';
  return (
    flows.heldBy ?? flows.all(labelOf(flows.policy, event)).find(({ heldBy }) => heldBy)?.heldBy
  );
}
