import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import type { AgeClock } from './expiring-map.js';

const readingFormat = defineFormat<{ atMs: number; processId: string; leadMs: number }>(
  "an actor's uptime",
  1,
);
const READING_KEY = 'uptime';

/**
 * Runs with the process, and in another goes on from its last stored reading. So neither downtime
 * nor a node whose clock is ahead can end the retry window early.
 */
export function uptimeClock({ state, clock, processId }: ActorContext): AgeClock {
  const last = state.get(READING_KEY, readingFormat);
  const leadMs = last?.processId === processId ? last.leadMs : (last?.atMs ?? 0) - clock.now();
  const now = () => clock.now() + leadMs;
  const store = () => state.set(READING_KEY, readingFormat, { atMs: now(), processId, leadMs });
  if (last && last.processId !== processId) store();
  return { now, store, toSteadyMs: (atMs) => atMs - leadMs };
}
