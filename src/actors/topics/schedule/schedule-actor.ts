import { toSteadyMs } from '../../../lib/clock.js';
import { MeshError } from '../../../model/errors.js';
import { attributesOf } from '../../../model/event/index.js';
import type { Topic } from '../../../model/topic.js';
import { defineFormat } from '../../../storage/ports/format.js';
import type { Actor, ActorContext, ActorKind, Handlers, TurnEnd } from '../../runtime/actor.js';
import type { TopicsDependencies } from '../dependencies.js';
import type { Append } from '../protocol.js';
import { PublishChains } from '../publish-chains.js';
import { DelayedEvents, eventsOf } from './delayed-events.js';
import { keyAfter } from './due-index.js';
import { Firer } from './firing.js';
import {
  PAGE,
  type ScheduledHit,
  type ScheduledPage,
  type ScheduledSearch,
  type ScheduleProtocol,
} from './protocol.js';
import { Schedules } from './schedules.js';
import { markSlot } from './used-slots.js';

/** It is started this long before anything is due, and stays, so that starting makes nothing late. */
const LEAD_MS = 1000;
/**
 * A shard keeps a wake that is this near by the steady clock, which does not follow the time of day
 * when that is set. So within it the actor looks at the time once in each `WALL_CHECK_MS`.
 */
const NEAR_MS = 10 * 60_000 + LEAD_MS;
const WALL_CHECK_MS = 60_000;
/** An actor that missed the deletion of its topic, because of a crash, finds it within this. */
const REVIEW_INTERVAL_MS = 24 * 3_600_000;

const USED_KEY = 'used';
const usedFormat = defineFormat<true>("a schedule actor's mark", 1);

type ScheduleDependencies = Pick<TopicsDependencies, 'catalog' | 'limits' | 'acl'>;

export function scheduleKind(deps: ScheduleDependencies, passivateAfterMs: number): ActorKind {
  return {
    name: 'schedule',
    keepsState: true,
    passivateAfterMs,
    start: (context) => ScheduleActor.start(context, deps),
  };
}

/**
 * A part of one topic's delayed events and schedules. It is apart from the partitions, so that
 * whatever is due here reaches them a batch at a time, between other publishes.
 */
class ScheduleActor implements Actor<ScheduleProtocol> {
  readonly #context: ActorContext;
  readonly #deps: ScheduleDependencies;
  readonly #incarnation: string;
  readonly #slot: number;
  readonly #chains: PublishChains;
  readonly #delayed: DelayedEvents;
  readonly #schedules: Schedules;
  readonly #firer: Firer;
  #isCleared = false;

  private constructor(context: ActorContext, deps: ScheduleDependencies) {
    const [incarnation = '', slot] = context.id.split('/');
    const { retryWindowMs } = deps.limits;
    this.#context = context;
    this.#deps = deps;
    this.#incarnation = incarnation;
    this.#slot = Number(slot);
    this.#chains = new PublishChains(context.clock);
    this.#delayed = new DelayedEvents(context, retryWindowMs);
    this.#schedules = new Schedules(context, {
      retryWindowMs,
      // As of time 0, since a schedule is meant to outlive the token that put it.
      whyRevoked: (author) => deps.acl().whyRevoked(author, 'PUBLISH', this.#topic?.name ?? '', 0),
    });
    this.#firer = new Firer(context, this.#delayed, this.#schedules);
  }

  static async start(context: ActorContext, deps: ScheduleDependencies): Promise<ScheduleActor> {
    await deps.catalog.fresh();
    const actor = new ScheduleActor(context, deps);
    if (actor.#topic) await actor.#firer.recover();
    return actor;
  }

  readonly handlers: Handlers<ScheduleProtocol> = {
    delay: ({ events, delay, chain }) =>
      this.#write(chain, (nowMs) =>
        this.#delayed.publish(events, delay, { nowMs, floorMs: this.#firer.floorMs(nowMs) }),
      ),
    put: (put) => this.#write(put.chain, (nowMs) => this.#schedules.put(put, nowMs)),
    get: (name) => this.#asOwner(() => this.#schedules.get(name)),
    cancel: (name) =>
      this.#asOwner(async () => {
        await this.#firer.arrivalOf(name);
        return this.#schedules.cancel(name);
      }),
    list: ({ after, max }) => this.#asOwner(() => this.#schedules.list(after, max)),
    count: async ({ exactly }) => {
      if (!this.#topic) return { events: 0, schedules: 0, nextAtMs: null };
      const [events, schedules] = [this.#delayed.index, this.#schedules.index];
      if (exactly) await this.#asOwner(() => schedules.findNextMs());
      const nextMs = Math.min(this.#nextMs, this.#firer.openSinceMs);
      const nextAtMs = nextMs === Infinity ? null : nextMs;
      return { events: events.size, schedules: schedules.size, nextAtMs };
    },
    search: async (query) => {
      if (!this.#topic) return { hits: [], next: null };
      const { hits, next } = await this.#asOwner(() => this.#pageAt(query));
      return { hits: hits.filter((hit) => isMatch(hit, query)), next };
    },
    refresh: () => this.#deps.catalog.fresh(),
  };

  async beginTurn(): Promise<void> {
    const topic = this.#topic;
    if (topic) await this.#firer.settle(topic, this.#wallMs());
  }

  async endTurn(): Promise<TurnEnd> {
    const { clock, state, storage, fence } = this.#context;
    const topic = this.#topic;
    if (!topic) return this.#clearDeleted();
    if (!state.has(USED_KEY)) return {};
    await this.#firer.take(topic, this.#wallMs());
    let hasWork = false;
    for (const store of this.#stores) hasWork = (await store.endTurn()) || hasWork;

    const nowMs = clock.now();
    // The end of an open batch brings the next turn, and a crash must bring one too.
    const isOpen = this.#firer.openSinceMs !== Infinity;
    const dueAtMs = isOpen ? nowMs + LEAD_MS : toSteadyMs(clock, this.#nextMs);
    const leftMs = dueAtMs - nowMs;
    const busy = leftMs <= 2 * LEAD_MS;
    const wakeAtMs = Math.min(
      hasWork ? 0 : Infinity,
      busy ? dueAtMs : dueAtMs - LEAD_MS,
      nowMs + (leftMs <= NEAR_MS ? WALL_CHECK_MS : REVIEW_INTERVAL_MS),
      this.#delayed.recent.wakeAtMs,
      this.#schedules.fired.wakeAtMs,
    );
    return {
      busy,
      wakeAtMs,
      nextTurnAtMs: leftMs < Infinity ? nowMs + WALL_CHECK_MS : Infinity,
      commit: async (change) => {
        if (change) await storage.state.write(fence, change);
        this.#firer.send(topic);
      },
    };
  }

  dispose(): void {
    this.#firer.stop();
    for (const store of this.#stores) store.dispose();
  }

  /** Undefined once it has been deleted. */
  get #topic(): Topic | undefined {
    return this.#deps.catalog.topicByIncarnation(this.#context.tenant, this.#incarnation);
  }

  get #stores() {
    const [delayed, schedules] = [this.#delayed, this.#schedules];
    const { index, pending, fired } = schedules;
    return [delayed.index, delayed.recent.store, index, pending, fired.store];
  }

  get #nextMs(): number {
    return Math.min(this.#delayed.index.nextMs, this.#schedules.index.nextMs);
  }

  #wallMs(): number {
    return Math.floor(this.#context.clock.wallMs());
  }

  /** A deposed owner knows nothing of what has been put, cancelled or fired since. */
  #asOwner<T>(answer: () => T): T {
    if (!this.#topic) throw new MeshError('TOPIC_NOT_FOUND', 'the topic was deleted');
    this.#context.proveOwnership();
    return answer();
  }

  /** A delay counts from this actor's clock, which also judges when it is over. */
  async #write<T>(chain: Append['chain'], write: (nowMs: number) => Promise<T>): Promise<T> {
    if (chain) this.#chains.check(chain);
    if (this.#topic && !this.#context.state.has(USED_KEY)) await this.#markUsed();
    const answer = await this.#asOwner(() => write(this.#wallMs()));
    if (chain) this.#chains.follow(chain);
    return answer;
  }

  /** Whoever deletes the topic either finds the mark, or has deleted it by the time of `fresh`. */
  async #markUsed(): Promise<void> {
    const { state, clock } = this.#context;
    await this.#context.wakeBy(clock.now() + REVIEW_INTERVAL_MS);
    await this.#mark(true);
    await this.#deps.catalog.fresh();
    state.set(USED_KEY, usedFormat, true);
  }

  #mark(isUsed: boolean): Promise<void> {
    const { storage, tenant } = this.#context;
    return markSlot(storage.meta, { tenant, incarnation: this.#incarnation }, this.#slot, isUsed);
  }

  async #pageAt({ among, from }: ScheduledSearch): Promise<ScheduledPage> {
    if (among === 'events') {
      const entries = await this.#delayed.index.scan({ from }, PAGE);
      const last = entries.at(-1);
      return {
        hits: entries.flatMap((own) =>
          eventsOf(own).map(({ json }) => ({ dueMs: own.dueMs, schedule: null, json })),
        ),
        next: last ? keyAfter(last.key) : null,
      };
    }
    const { schedules } = await this.#schedules.list(from, PAGE.entries);
    return {
      hits: schedules.map(({ name, nextAtMs, json }) => ({
        dueMs: nextAtMs ?? 0,
        schedule: name,
        json,
      })),
      next: schedules.at(-1)?.name ?? null,
    };
  }

  async #clearDeleted(): Promise<TurnEnd> {
    if (this.#isCleared) return {};
    this.#firer.stop();
    for (const store of this.#stores) await store.destroy();
    await this.#mark(false);
    this.#context.state.clear();
    this.#isCleared = true;
    return {};
  }
}

function isMatch({ json, schedule }: ScheduledHit, { id, key, either }: ScheduledSearch): boolean {
  const attributes = attributesOf(json);
  const own = { id: attributes.id, key: String(attributes.partitionkey ?? '') };
  return (
    (!id || id === own.id) &&
    (!key || key === own.key) &&
    (!either || either === own.id || either === own.key || either === schedule)
  );
}
