import { ignore } from '../lib/async.js';
import { hasCode, MeshError } from '../model/errors.js';
import { timeOf } from './delay.js';
import {
  encodeEvent,
  type EventOf,
  nextId,
  type Publishable,
  withBinaryData,
  withDefault,
} from './events.js';
import { type MeshRequest, requestJson } from './http.js';
import { type ClientSettings, countOf } from './settings.js';
import type { AnyTopics, TopicOf } from './topics.js';

interface Timings {
  readonly at: Date | string;
  readonly delayMs: number;
  readonly everyMs: number;
  readonly cron: string;
  /** An IANA name; UTC. */
  readonly timezone: string;
}

type Only<Given> = Given & { readonly [Other in Exclude<keyof Timings, keyof Given>]?: undefined };

/** When a schedule fires: once, or again and again. */
export type Timing =
  | Only<Pick<Timings, 'at'>>
  | Only<Pick<Timings, 'delayMs'>>
  | Only<Pick<Timings, 'everyMs'>>
  | Only<Pick<Timings, 'cron'> & Partial<Pick<Timings, 'timezone'>>>;

/** Its times are in RFC 3339. */
export interface Schedule<Data = unknown> {
  readonly name: string;
  readonly topic: string;
  readonly at?: string;
  readonly everyMs?: number;
  readonly cron?: string;
  readonly timezone?: string;
  /** Null once it will not fire again. */
  readonly nextAt: string | null;
  readonly lastFiredAt: string | null;
  /** Why its firings are skipped, if they are. */
  readonly pausedFor?: string;
  readonly event: EventOf<Data>;
}

export interface Cancellation {
  /** False if there was nothing left to cancel. */
  readonly cancelled: boolean;
  readonly fired: boolean;
  readonly firedAt: string | null;
}

const PAGE_SIZE = 100;
const NOTHING_TO_CANCEL: Cancellation = { cancelled: false, fired: false, firedAt: null };

/** The schedules of a client's topics. Its calls for one name take effect in the order of the calls. */
export class Schedules<Topics = AnyTopics> {
  readonly #settings: ClientSettings;
  readonly #calls: ScheduleCalls;

  constructor(settings: ClientSettings, calls: ScheduleCalls) {
    this.#settings = settings;
    this.#calls = calls;
  }

  /** Creates the schedule, or replaces the one of that name. */
  async put<Topic extends TopicOf<Topics>, Names extends PropertyKey = never>(
    topic: Topic,
    name: string,
    schedule: Timing & { readonly event: Publishable<Topics[Topic], Names> },
  ): Promise<Schedule<Topics[Topic]>> {
    const path = pathOf(topic, name);
    const { event, ...timing } = schedule as Timing & { event: Publishable };
    const at = timing.at === undefined ? undefined : timeOf(timing.at, 'at');
    // With a new id each time, putting a recurring schedule again would count as a change.
    const isRecurring = timing.everyMs !== undefined || timing.cron !== undefined;
    const id = isRecurring ? name : nextId();
    const encoded = encodeEvent(event, id);
    const text = typeof event === 'string' ? withDefault(encoded, 'id', id) : encoded;
    const body = JSON.stringify({ ...timing, at, event: 0 }).replace(/0\}$/, () => `${text}}`);
    return this.#calls.run(path, async () => {
      const { validators, retryForMs } = this.#settings;
      const refusal = await validators.refusalWithin(topic, text, retryForMs);
      if (refusal) throw refusal;
      return scheduleOf(await requestJson(this.#settings, { method: 'PUT', path, body }));
    });
  }

  /** Resolves to undefined if there is none of that name. */
  async get<Topic extends TopicOf<Topics>>(
    topic: Topic,
    name: string,
  ): Promise<Schedule<Topics[Topic]> | undefined> {
    const found = await this.#ifFound<Schedule<Topics[Topic]>>('GET', pathOf(topic, name));
    return found && scheduleOf(found);
  }

  /** Once this has resolved, the schedule does not fire. */
  async cancel(topic: TopicOf<Topics>, name: string): Promise<Cancellation> {
    return (await this.#ifFound('DELETE', pathOf(topic, name))) ?? { ...NOTHING_TO_CANCEL };
  }

  /** A topic's schedules that will fire, by name. It fetches a page when the one before is used up. */
  async *list<Topic extends TopicOf<Topics>>(
    topic: Topic,
    { pageSize = PAGE_SIZE }: { readonly pageSize?: number } = {},
  ): AsyncGenerator<Schedule<Topics[Topic]>, void, void> {
    const query = new URLSearchParams({ topic, max: String(countOf(pageSize, 'pageSize')) });
    for (;;) {
      const path = `/events/schedules?${query.toString()}`;
      const { schedules, next } = await this.#calls.run<{
        schedules: Schedule<Topics[Topic]>[];
        next: string | null;
      }>(path, () => requestJson(this.#settings, { method: 'GET', path }));
      yield* schedules.map(scheduleOf);
      if (next === null) return;
      query.set('cursor', next);
    }
  }

  async #ifFound<T>(method: MeshRequest['method'], path: string): Promise<T | undefined> {
    try {
      return await this.#calls.run(path, () => requestJson<T>(this.#settings, { method, path }));
    } catch (error) {
      if (hasCode(error, 'SCHEDULE_NOT_FOUND')) return undefined;
      throw error;
    }
  }
}

/** Runs the calls for one path one after another, so that a cancel cannot overtake its put. */
export class ScheduleCalls {
  readonly #last = new Map<string, Promise<void>>();
  readonly #checkOpen: () => void;

  constructor(checkOpen: () => void) {
    this.#checkOpen = checkOpen;
  }

  get isBusy(): boolean {
    return this.#last.size > 0;
  }

  run<T>(path: string, call: () => Promise<T>): Promise<T> {
    this.#checkOpen();
    const result = Promise.resolve(this.#last.get(path)).then(call);
    const last = result.then(ignore, ignore).then(() => {
      if (this.#last.get(path) === last) this.#last.delete(path);
    });
    this.#last.set(path, last);
    return result;
  }

  async finished(): Promise<void> {
    await Promise.all(this.#last.values());
  }
}

/** URL parsers take `.` and `..` for steps in the path, however they are escaped. */
function pathOf(topic: string, name: string): string {
  if (typeof name !== 'string' || /^\.{0,2}$|\p{Surrogate}/u.test(name)) {
    throw new MeshError(
      'INVALID_NAME',
      `a schedule's name must be text that a URL's path can hold, which ${JSON.stringify(name)} is not`,
    );
  }
  const query = new URLSearchParams({ topic }).toString();
  return `/events/schedules/${encodeURIComponent(name)}?${query}`;
}

function scheduleOf<Data>(schedule: Schedule<Data>): Schedule<Data> {
  withBinaryData(schedule.event);
  return schedule;
}
