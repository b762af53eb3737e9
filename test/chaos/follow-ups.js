import { groupBy, range } from '../../dist/src/lib/collections.js';
import { eventText } from './events.js';

export const FOLLOW_UP_TOPIC = 'effects';
const FOLLOW_UPS = 2;

/**
 * Notes one run of an event's handler in `runs`, with follow-ups whose ids no other run has. The
 * caller sets its `isPublished` once the ack is answered.
 */
export function newRun(runs, eventId) {
  const followUps = range(FOLLOW_UPS).map((index) => {
    const id = `${eventId}/${runs.length}/${index}`;
    return { id, text: eventText({ id, key: id, padding: 0 }) };
  });
  runs.push({ eventId, followUps, isPublished: undefined });
  return runs.at(-1);
}

/**
 * Yields `[promise, detail]` unless each acked event has the follow-ups of one of its runs, each
 * once. One that was dead-lettered before its ack, and so is in `deadIds`, has none.
 */
export function* checkFollowUps({ runs, log, deadIds }) {
  const stored = groupBy(log, ({ text }) => text);
  const countsOf = ({ followUps }) => followUps.map(({ text }) => stored.get(text)?.length ?? 0);
  for (const [id, own] of groupBy(runs, ({ eventId }) => eventId)) {
    const effective = own.filter((run) => countsOf(run).some((count) => count > 0));
    const isAcked = own.some(({ isPublished }) => isPublished !== undefined);
    if (effective.length > (deadIds.includes(id) ? 0 : 1))
      yield ['follow-ups once', `${id} has the follow-ups of ${effective.length} runs`];
    if (effective.length === 0 && isAcked && !deadIds.includes(id))
      yield ['durable', `${id} was acked, but has no follow-ups`];
    for (const counts of effective.map(countsOf))
      if (counts.some((count) => count !== 1))
        yield [
          'follow-ups once',
          `the follow-ups of ${id} are stored ${counts.join(' and ')} times`,
        ];
    if (own.some((run) => run.isPublished && !effective.includes(run)))
      yield ['durable', `a run of ${id} was told that its follow-ups are published`];
  }
}
