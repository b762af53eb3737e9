import {
  PAGE,
  type ScheduledHit,
  type ScheduledSearch,
} from '../actors/topics/schedule/protocol.js';
import { allUsedAddresses } from '../actors/topics/schedule/used-slots.js';
import { unshared } from '../lib/bytes.js';
import { groupWithin } from '../lib/collections.js';
import { mapConcurrently } from '../lib/concurrency.js';
import type { MetaStore } from '../storage/ports/index.js';
import { withReserved } from './budget/reserved-reads.js';
import type { ReadingDependencies } from './dependencies.js';
import { type EventQuery, FOUND_BYTES, SEARCH_MS } from './event-search.js';

const ACTORS_AT_ONCE = 4;

type LocatedHit = ScheduledHit & { readonly topic: string };

/**
 * Finds the delayed events and schedules that are still to enter their topics, the soonest first.
 * Unless `isComplete`, there are more, or time ran out.
 */
export async function searchScheduled(
  deps: ReadingDependencies & { readonly storage: { readonly meta: MetaStore } },
  tenant: string,
  { topic: name, id, key, either, max }: EventQuery,
): Promise<{ scheduled: LocatedHit[]; isComplete: boolean }> {
  const { node, catalog, clock, sendBudget, storage } = deps;
  const deadlineMs = clock.now() + SEARCH_MS;
  const scans = (await allUsedAddresses(storage.meta, catalog, tenant))
    .filter(({ topic }) => name === undefined || topic.name === name)
    .flatMap((actor) => (['schedules', 'events'] as const).map((among) => ({ ...actor, among })));
  const result = { scheduled: [] as LocatedHit[], isComplete: true };

  await mapConcurrently(scans, ACTORS_AT_ONCE, async ({ topic, address, among }) => {
    for (let from: string | null = '', count = 0; from !== null;) {
      // Delayed events come in the order of their times, so no later one would be kept.
      if (clock.now() >= deadlineMs || (among === 'events' && count > max)) {
        result.isComplete = false;
        return;
      }
      const search: ScheduledSearch = { id, key, either, among, from };
      const page = await withReserved(sendBudget, 2 * PAGE.bytes, () =>
        node.ask(address, 'search', search),
      );
      const hits = page.hits.map((hit) => ({
        ...hit,
        json: unshared(hit.json),
        topic: topic.name,
      }));
      const all = [...result.scheduled, ...hits].sort((a, b) => a.dueMs - b.dueMs);
      [result.scheduled = []] = groupWithin(
        all.slice(0, max),
        FOUND_BYTES,
        ({ json }) => json.length,
      );
      result.isComplete &&= result.scheduled.length === all.length;
      count += hits.length;
      from = page.next;
    }
  });
  return result;
}
