import { isDeepStrictEqual } from 'node:util';
import { groupWithin } from '../../../lib/collections.js';
import {
  type MeshEvent,
  parseEvent,
  toAttributeText,
  UNLIMITED,
  withAttributes,
} from '../../../model/event/index.js';
import type { Identity } from '../../../model/identity.js';
import {
  dueMsOf,
  FIRED_KEPT_MS,
  isRecurring,
  nextFiringMs,
  type Schedule,
  type Timing,
} from '../../../model/schedule.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { ActorContext } from '../../runtime/actor.js';
import { ActorClock } from '../../runtime/actor-clock.js';
import { SortedStore } from '../../runtime/sorted-store/sorted-store.js';
import { BATCH, type DueEntry, DueIndex, keyAfter } from './due-index.js';
import { ExpiringMap } from './expiring-map.js';
import { type Cancellation, PAGE, type PutSchedule, type SchedulePage } from './protocol.js';

/** In one batch. Making a recurring one's event and finding its next time take about 0.1 ms. */
const FIRINGS_MAX = 100;

interface StoredSchedule {
  readonly timing: Timing;
  readonly event: MeshEvent;
  readonly by: Identity | null;
  readonly putAtMs: number;
  readonly dueMs: number;
  readonly lastFiredAtMs: number | null;
}

export interface Firing {
  readonly dueMs: number;
  /** Null for a delayed event. */
  readonly name: string | null;
  readonly event: MeshEvent;
}

const scheduleFormat = defineFormat<StoredSchedule>('a schedule', 1);
/** The index has the size of each event, so that a batch is bounded before it is read. */
const sizeFormat = defineFormat<number>("the size of a schedule's event", 1);

interface SchedulesOptions {
  readonly retryWindowMs: number;
  /** Why the author of a recurring schedule may not publish any more, if it may not. */
  readonly whyRevoked: (author: Identity | null) => string | undefined;
}

/** Each firing of a recurring schedule is a new event, in no trace but the one that it names itself. */
function eventAt(name: string, { json }: MeshEvent, dueMs: number): MeshEvent {
  const time = new Date(dueMs).toISOString();
  const id = toAttributeText(`${name}@${time}`);
  return parseEvent(withAttributes(json, { id, time }), UNLIMITED);
}

const hasFired = ({ timing, lastFiredAtMs }: StoredSchedule) =>
  !isRecurring(timing) && lastFiredAtMs !== null;

/** The named schedules of one actor. Each method reads all that it needs before it changes anything. */
export class Schedules {
  readonly index: DueIndex;
  /** Those that are still to fire, by name. */
  readonly pending: SortedStore;
  readonly fired: ExpiringMap<StoredSchedule>;
  readonly #options: SchedulesOptions;

  constructor(context: ActorContext, options: SchedulesOptions) {
    this.#options = options;
    this.index = new DueIndex(context, 'times');
    this.pending = new SortedStore(context, 'schedules');
    this.fired = new ExpiringMap(context, {
      name: 'fired',
      format: scheduleFormat,
      keptMs: FIRED_KEPT_MS,
      clock: new ActorClock(context),
    });
  }

  async get(name: string): Promise<Schedule | null> {
    const stored = await this.#find(name);
    return stored ? this.#describe(name, stored) : null;
  }

  async put(put: PutSchedule, nowMs: number): Promise<Schedule> {
    const { name } = put;
    const before = await this.#find(name);
    const after = this.#decide(put, before, nowMs);
    if (after !== before) {
      if (before && hasFired(before)) this.fired.store.delete(name);
      else if (before) this.index.remove(before.dueMs, name);
      this.#enter(name, after);
    }
    return this.#describe(name, after);
  }

  /** One that has fired stays, so that a retry gets the same answer. */
  async cancel(name: string): Promise<Cancellation | null> {
    const stored = await this.#find(name);
    if (!stored) return null;
    const isCancelled = !hasFired(stored);
    if (isCancelled) {
      this.index.remove(stored.dueMs, name);
      this.pending.delete(name);
    }
    return { isCancelled, firedAtMs: stored.lastFiredAtMs };
  }

  async list(after: string, max: number): Promise<SchedulePage> {
    const limit = { ...PAGE, entries: Math.min(max, PAGE.entries) };
    const entries = await this.pending.scan({ from: after && keyAfter(after) }, limit);
    const [last] = entries.at(-1) ?? [];
    const more =
      last && (await this.pending.scan({ from: keyAfter(last) }, { entries: 1, bytes: 1 }));
    return {
      schedules: entries.map(([name, value]) => this.#describe(name, scheduleFormat.decode(value))),
      hasMore: Boolean(more?.length),
    };
  }

  /** A batch of those that are due by this time. */
  async due(byMs: number): Promise<DueEntry[]> {
    const entries = await this.index.due(byMs, { ...BATCH, entries: FIRINGS_MAX });
    return groupWithin(entries, BATCH.bytes, ({ value }) => sizeFormat.decode(value))[0] ?? [];
  }

  /** Takes what `due` gave. A recurring one goes on from now, and so makes up for no miss but one. */
  async fire(due: readonly DueEntry[], nowMs: number): Promise<Firing[]> {
    const last = due.at(-1);
    if (!last) return [];
    const values = await this.pending.get(due.map(({ id }) => id));
    this.index.removeThrough(last.key, due.length);
    const firings: Firing[] = [];
    for (const [index, { id: name, dueMs }] of due.entries()) {
      const value = values[index];
      if (!value) continue;
      const stored = scheduleFormat.decode(value);
      const { timing, event, by } = stored;
      if (!isRecurring(timing)) {
        firings.push({ dueMs, name, event });
        this.pending.delete(name);
        this.fired.set([name], { ...stored, lastFiredAtMs: nowMs });
        continue;
      }
      const isAllowed = this.#options.whyRevoked(by) === undefined;
      if (isAllowed) firings.push({ dueMs, name, event: eventAt(name, event, dueMs) });
      const lastFiredAtMs = isAllowed ? nowMs : stored.lastFiredAtMs;
      this.#enter(name, { ...stored, dueMs: nextFiringMs(timing, nowMs, dueMs), lastFiredAtMs });
    }
    await this.index.findNextMs();
    return firings;
  }

  /** Returns `before` itself if the PUT changes nothing. */
  #decide(
    { name, timing, event, by }: PutSchedule,
    before: StoredSchedule | undefined,
    nowMs: number,
  ): StoredSchedule {
    const fresh = { timing, event, by, putAtMs: nowMs, lastFiredAtMs: null };
    const same = before && isDeepStrictEqual(before.timing, timing) ? before : undefined;
    if (!isRecurring(timing)) {
      const isRetry =
        same &&
        hasFired(same) &&
        isDeepStrictEqual(same.event.digest, event.digest) &&
        ('atMs' in timing || nowMs - same.putAtMs < this.#options.retryWindowMs);
      return isRetry ? same : { ...fresh, dueMs: Math.max(nowMs, dueMsOf(timing, nowMs)) };
    }
    if (same) {
      const contentOf = (own: MeshEvent) => eventAt(name, own, 0).digest;
      if (!isDeepStrictEqual(contentOf(same.event), contentOf(event)))
        return { ...same, event, by };
      return isDeepStrictEqual(same.by, by) ? same : { ...same, by };
    }
    const lastFiredAtMs = before && isRecurring(before.timing) ? before.lastFiredAtMs : null;
    // If the clock has been set back, a time that has fired must not come again.
    const dueMs = nextFiringMs(timing, Math.max(nowMs, lastFiredAtMs ?? 0));
    return { ...fresh, dueMs, lastFiredAtMs };
  }

  async #find(name: string): Promise<StoredSchedule | undefined> {
    const [value] = await this.pending.get([name]);
    return value ? scheduleFormat.decode(value) : (await this.fired.get([name]))[0];
  }

  #enter(name: string, stored: StoredSchedule): void {
    this.pending.set(name, scheduleFormat.encode(stored));
    this.index.add(stored.dueMs, name, sizeFormat.encode(stored.event.json.length));
  }

  #describe(name: string, stored: StoredSchedule): Schedule {
    const { timing, event, by, dueMs, lastFiredAtMs } = stored;
    return {
      name,
      timing: 'delayMs' in timing ? { atMs: dueMs } : timing,
      nextAtMs: hasFired(stored) ? null : dueMs,
      lastFiredAtMs,
      pausedFor: (isRecurring(timing) ? this.#options.whyRevoked(by) : undefined) ?? null,
      json: event.json,
    };
  }
}
