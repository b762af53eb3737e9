import { quote } from '../lib/json/json-error.js';
import { MeshError } from './errors.js';
import { mapPerEvent } from './event/refusals.js';
import { isTimestamp, timestampMs, withPlus } from './event/timestamp.js';
import { checkLabel } from './names.js';
import { checkCron, type Cron, nextCronMs } from './schedule-cron.js';

const DAY_MS = 24 * 3_600_000;
/** How far ahead an event may be due, and the longest interval. */
export const DELAY_MS_MAX = 366 * DAY_MS;
/** Each firing is two synced writes, and passes no rate limit. */
export const EVERY_MS_MIN = 100;
/** For so long, GET and DELETE can say that a one-time schedule has fired. */
export const FIRED_KEPT_MS = 7 * DAY_MS;

/** When something is due, as the caller said it. */
export type Delay = { readonly atMs: number } | { readonly delayMs: number };
/** Of a publish: one for all its events, or one for each. */
export type Delays = Delay | Delay[];
export type Recurrence = { readonly everyMs: number } | Cron;
export type Timing = Delay | Recurrence;

export interface Schedule {
  readonly name: string;
  readonly timing: { readonly atMs: number } | Recurrence;
  /** Null once a one-time schedule has fired. */
  readonly nextAtMs: number | null;
  readonly lastFiredAtMs: number | null;
  /** Why its firings are skipped, if they are. */
  readonly pausedFor: string | null;
  readonly json: Uint8Array;
}

export function isRecurring(timing: Timing): timing is Recurrence {
  return 'everyMs' in timing || 'cron' in timing;
}

export function dueMsOf(delay: Delay, nowMs: number): number {
  return 'atMs' in delay ? delay.atMs : nowMs + delay.delayMs;
}

/** The first firing after a time. An interval keeps the phase of `phaseMs`, which is not later. */
export function nextFiringMs(recurrence: Recurrence, afterMs: number, phaseMs = afterMs): number {
  if ('cron' in recurrence) return nextCronMs(recurrence, afterMs);
  const { everyMs } = recurrence;
  return afterMs + everyMs - ((afterMs - phaseMs) % everyMs);
}

function invalid(message: string): MeshError {
  return new MeshError('INVALID_REQUEST', message);
}

function readTime(field: string, text: string): Delay {
  const time = withPlus(text);
  if (isTimestamp(time)) return { atMs: timestampMs(time) };
  throw invalid(`${field} ${quote(text)} is not an RFC 3339 time, such as 2026-01-31T09:30:00Z`);
}

function readMs(field: string, given: number | string, min: number): number {
  const ms = typeof given === 'string' && /^\d+$/.test(given) ? Number(given) : given;
  if (typeof ms === 'number' && Number.isInteger(ms) && ms >= min && ms <= DELAY_MS_MAX) return ms;
  const shown = typeof ms === 'string' ? quote(ms) : ms;
  throw invalid(
    `${field} ${shown} is not a whole number from ${min} to ${DELAY_MS_MAX} (366 days)`,
  );
}

/** The delays that a publish asks for, if any. Each of `delays` is a `deliverAt` or a `delayMs`. */
export function readDelay(fields: {
  readonly deliverAt?: string;
  readonly delayMs?: number | string;
  readonly delays?: readonly (string | number)[];
  readonly durability: 'full' | 'local';
}): Delays | undefined {
  const { deliverAt, delayMs, delays, durability } = fields;
  if (deliverAt !== undefined && delayMs !== undefined)
    throw invalid('give deliverAt or delayMs, not both');
  if (delays && (deliverAt ?? delayMs) !== undefined)
    throw invalid('give delays in place of deliverAt or delayMs');
  const readDelayMs = (given: number | string) => ({ delayMs: readMs('delayMs', given, 0) });
  let delay: Delays | undefined;
  if (deliverAt !== undefined) delay = readTime('deliverAt', deliverAt);
  if (delayMs !== undefined) delay = readDelayMs(delayMs);
  if (delays) {
    delay = mapPerEvent(delays, (own) =>
      typeof own === 'string' ? readTime('deliverAt', own) : readDelayMs(own),
    );
  }
  if (delay && durability === 'local') {
    throw invalid(
      "a delayed event cannot have durability=local, since it waits with its topic's owners and not in this node's mailbox",
    );
  }
  return delay;
}

export function readTiming(fields: {
  readonly at?: string;
  readonly delayMs?: number;
  readonly everyMs?: number;
  readonly cron?: string;
  readonly timezone?: string;
}): Timing {
  const { at, delayMs, everyMs, cron, timezone } = fields;
  if ([at, delayMs, everyMs, cron].filter((field) => field !== undefined).length > 1)
    throw invalid('give only one of at, delayMs, everyMs and cron');
  if (cron !== undefined) return checkCron({ cron, timezone: timezone ?? 'UTC' });
  if (timezone !== undefined) throw invalid('timezone goes only with cron');
  if (at !== undefined) return readTime('at', at);
  if (delayMs !== undefined) return { delayMs: readMs('delayMs', delayMs, 0) };
  if (everyMs !== undefined) return { everyMs: readMs('everyMs', everyMs, EVERY_MS_MIN) };
  throw invalid('say when it fires: give at, delayMs, everyMs or cron');
}

export function checkWithinReach(timing: Timing, field: string, nowMs: number): void {
  if ('atMs' in timing && timing.atMs > nowMs + DELAY_MS_MAX)
    throw invalid(`${field} ${new Date(timing.atMs).toISOString()} is more than 366 days ahead`);
}

export function checkScheduleName(name: string): void {
  checkLabel(name, 'name');
  if (name === '.' || name === '..')
    throw new MeshError('INVALID_NAME', "name must not be '.' or '..', which a URL cannot hold");
}

export function scheduleNotFound(name: string): MeshError {
  return new MeshError('SCHEDULE_NOT_FOUND', `the topic has no schedule ${JSON.stringify(name)}`);
}
