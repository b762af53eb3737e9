import assert from 'node:assert/strict';
import { Cron as Pattern } from 'croner';
import { entryOf } from '../lib/collections.js';
import { messageOf } from '../lib/errors.js';
import { MeshError } from './errors.js';

// Croner only matches local times here, which are written as if they were UTC. Given a zone, it
// would fire `*/15 * * * *` twice in a repeated hour, and drop `15,45 2 * * *` in a skipped one.

export interface Cron {
  readonly cron: string;
  /** An IANA name. */
  readonly timezone: string;
}

const DAY_MS = 24 * 3_600_000;
const EXPRESSION_LENGTH_MAX = 512;

/** By the zone's name in lower case, of which there are some 600. */
const offsetFormats = new Map<string, Intl.DateTimeFormat>();

/** How far the zone's clocks are ahead of UTC at an instant. */
function offsetMs(timezone: string, atMs: number): number {
  const format = entryOf(
    offsetFormats,
    timezone.toLowerCase(),
    () => new Intl.DateTimeFormat('en-US', { timeZone: timezone, timeZoneName: 'longOffset' }),
  );
  const [, sign, hours = 0, minutes = 0] = /GMT(\D)(\d\d):(\d\d)/.exec(format.format(atMs)) ?? [];
  return (sign === '+' ? 1 : -1) * (60 * Number(hours) + Number(minutes)) * 60_000;
}

/** The first instant at which the zone's clocks show this local time, or have jumped past it. */
function instantOf(timezone: string, localMs: number): number {
  const before = offsetMs(timezone, localMs - DAY_MS);
  if (offsetMs(timezone, localMs - before) === before) return localMs - before;
  const after = offsetMs(timezone, localMs + DAY_MS);
  if (offsetMs(timezone, localMs - after) === after) return localMs - after;
  let [lowMs, highMs] = [localMs - after, localMs - before];
  while (highMs - lowMs > 1) {
    const middleMs = Math.floor((lowMs + highMs) / 2);
    if (offsetMs(timezone, middleMs) === before) lowMs = middleMs;
    else highMs = middleMs;
  }
  return highMs;
}

/** Without a field for the year, an expression that has matched once never runs out. */
function patternOf(cron: string): Pattern {
  return new Pattern(cron, { utcOffset: 0, mode: '5-or-6-parts' });
}

export function nextCronMs({ cron, timezone }: Cron, afterMs: number): number {
  const pattern = patternOf(cron);
  for (let local: Date | null = new Date(afterMs + offsetMs(timezone, afterMs)); ;) {
    local = pattern.nextRun(local);
    assert(local, `${cron} never matches`);
    // During the second pass of a repeated hour, its local times have been already.
    const atMs = instantOf(timezone, local.getTime());
    if (atMs > afterMs) return atMs;
  }
}

function faultOf(cron: string): string | undefined {
  if (cron.length > EXPRESSION_LENGTH_MAX) return `it is longer than ${EXPRESSION_LENGTH_MAX}`;
  // Croner would take what has a colon for a date.
  if (!/^\s*(?:@\w+|[^\s:]+(?:\s+[^\s:]+){4,5})\s*$/.test(cron))
    return 'it must have five fields, as in "30 9 * * MON-FRI", or six with the seconds first';
  try {
    return patternOf(cron).nextRun(new Date(0)) ? undefined : 'it never matches';
  } catch (error) {
    return messageOf(error).replace(/^CronPattern: /, '');
  }
}

/** Node also takes Java's abbreviations, in which BST is Bangladesh's time. IANA has only these. */
const SHORT_ZONES = /^(?:UTC|UCT|GMT|CET|EET|MET|WET|EST|HST|MST|PRC|ROC|ROK)$/i;

function isZone(timezone: string): boolean {
  if (timezone.length === 3 && !SHORT_ZONES.test(timezone)) return false;
  try {
    // Only some versions of Node take an offset, and all nodes must agree.
    return /^[a-z][\w/+-]*$/i.test(timezone) && Number.isFinite(offsetMs(timezone, 0));
  } catch {
    return false;
  }
}

export function checkCron(given: Cron): Cron {
  const shown = (text: string) => JSON.stringify(text.slice(0, 200));
  const fault = faultOf(given.cron);
  if (fault !== undefined)
    throw new MeshError('INVALID_REQUEST', `invalid cron ${shown(given.cron)}: ${fault}`);
  if (isZone(given.timezone)) return given;
  throw new MeshError(
    'INVALID_REQUEST',
    `timezone ${shown(given.timezone)} is not the IANA name of a zone, such as Europe/Berlin`,
  );
}
