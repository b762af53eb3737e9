import { groupBy } from '../../dist/src/lib/collections.js';
import { checkGroup } from './check-delivery.js';
import { checkLater } from './check-later.js';
import { checkLog } from './check-log.js';
import { checkDedupe } from './dedupe.js';
import { checkFollowUps } from './follow-ups.js';
import { checkTasks } from './tasks.js';

/**
 * Holds a `History` and its `Outcome` against the mesh's promises, and returns each violation as
 * `{promise, detail}`. It reports only what no timing of a correct mesh could explain.
 */
export function check(history, outcome) {
  const byGroup = groupBy(withEarliestLease(history), ({ group }) => group);
  const { groups, limited } = history.policy;
  return [
    ...checkLog(history, outcome.log),
    ...(outcome.tasks ? checkTasks(...outcome.tasks) : []),
    ...(outcome.later ? checkLater(outcome.later) : []),
    ...(outcome.deduped ? checkDedupe(outcome.deduped) : []),
    ...(outcome.followUps ? checkFollowUps(outcome.followUps) : []),
    ...[...groups, ...(limited ? [limited.group] : [])].flatMap((group) => [
      ...checkGroup(history, outcome, group, byGroup.get(group) ?? []),
    ]),
  ].map(([promise, detail]) => ({ promise, detail }));
}

/** For each fault, the longest that a publisher then waited for a confirmation. */
export function pauses({ faults, publishes }) {
  return faults.map(({ name, atMs }, index) => {
    const untilMs = faults[index + 1]?.atMs ?? Infinity;
    const pauseMs = publishes
      .filter(
        ({ confirmedMs, isAimed }) => !isAimed && confirmedMs >= atMs && confirmedMs < untilMs,
      )
      .reduce((max, each) => Math.max(max, each.confirmedMs - Math.max(each.startMs, atMs)), 0);
    return { name, pauseMs };
  });
}

/**
 * A client cannot see when a lease began, but it can bound it: not before its poll or connection,
 * nor before the publishing of any event that the partition has sent to that holder so far.
 */
function withEarliestLease({ publishes, holders, receipts }) {
  const publishesOf = groupBy(publishes, ({ id }) => id);
  const bounds = new Map();
  return receipts.map((receipt) => {
    const { group, beganMs } = holders[receipt.holder];
    const { key, startMs = 0 } = publishesOf.get(receipt.id)?.[0] ?? {};
    const channel = `${receipt.holder}/${receipt.partition}`;
    const earliestMs = Math.max(bounds.get(channel) ?? beganMs, startMs);
    bounds.set(channel, earliestMs);
    return { ...receipt, group, key, earliestMs };
  });
}
