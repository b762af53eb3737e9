import { MeshError } from '../../../model/errors.js';
import { deadLetterTopicOf } from '../../../model/names.js';
import type { Subscription } from '../../../model/subscription.js';
import type { Topic } from '../../../model/topic.js';
import type { Actor, ActorContext, Handlers, TurnEnd } from '../../runtime/actor.js';
import type { TopicsDependencies } from '../dependencies.js';
import { mailEvents } from '../log/mail-events.js';
import { openLog } from '../log/open-log.js';
import type { PartitionLog } from '../log/partition-log.js';
import type { CursorReport, IncomingEvent, PartitionProtocol } from '../protocol.js';
import { PublishChains } from '../publish-chains.js';
import { CURSOR_KEYS } from './cursor/stored.js';
import type { CursorEnvironment } from './cursor/types.js';
import { reportOn } from './cursor-report.js';
import { toDeadLetter } from './dead-letter.js';
import { DeadLetterStore } from './dead-letter-store.js';
import { Dispatcher } from './dispatcher.js';
import { DROPPED_KEYS } from './dropped-offsets.js';
import { Retention } from './retention.js';
import { search } from './search.js';
import { Tails } from './tails.js';

/** Dead letters that one turn puts into the actor's state. The rest wait for the next. */
const DEAD_LETTER_BYTES_PER_TURN = 1024 * 1024;
/** A partition that missed a change of definitions, because of a crash, finds it within this. */
const REVIEW_INTERVAL_MS = 3_600_000;

/**
 * One partition of a topic: its log, and a cursor for each subscription. Since one actor owns
 * both, an append or an ack commits in the same write as the leases that it makes possible.
 */
export class Partition implements Actor<PartitionProtocol> {
  readonly #context: ActorContext;
  readonly #deps: TopicsDependencies;
  readonly #incarnation: string;
  readonly #index: number;
  readonly #log: PartitionLog;
  readonly #retention: Retention;
  readonly #tails: Tails;
  readonly #deadLetters: DeadLetterStore;
  readonly #chains: PublishChains;
  /** By the subscription's incarnation. */
  readonly #dispatchers = new Map<string, Dispatcher>();
  /** Undefined once the topic has been deleted. */
  #topic: Topic | undefined;
  #catalogVersion = -1;
  #isLogDestroyed = false;

  private constructor(context: ActorContext, deps: TopicsDependencies, log: PartitionLog) {
    const { incarnation, partition } = parseId(context);
    this.#context = context;
    this.#deps = deps;
    this.#incarnation = incarnation;
    this.#index = partition;
    this.#log = log;
    this.#chains = new PublishChains(context.clock);
    this.#tails = new Tails(context, log);
    this.#deadLetters = new DeadLetterStore(context, log, deps.catalog);
    this.#retention = new Retention({
      context,
      log,
      deadLetters: this.#deadLetters,
      dispatchers: this.#dispatchers,
      graceMs: deps.retentionGraceMs,
    });
  }

  static async start(context: ActorContext, deps: TopicsDependencies): Promise<Partition> {
    // The state is claimed by now, so no earlier owner can have acted on a newer definition.
    await deps.catalog.fresh();
    const { incarnation, partition } = parseId(context);
    const topic = deps.catalog.topicByIncarnation(context.tenant, incarnation);
    return new Partition(context, deps, await openLog(context, deps, topic, partition));
  }

  readonly handlers: Handlers<PartitionProtocol> = {
    append: (append) => this.#chains.append(this.#liveLog(), append),
    mail: (messages) => this.#liveLog().appendMail(messages),
    pull: async (pull) => {
      const dispatcher = await this.#dispatcher(pull.subscription);
      if (this.#log.isShared) await this.#log.refresh(false);
      return dispatcher.pull(pull, this.#env());
    },
    recall: ({ subscription, puller }) => this.#dispatchers.get(subscription)?.recall(puller),
    settle: async (settle) => {
      const stale = (await this.#dispatcher(settle.subscription)).settle(settle, this.#env());
      return stale.length > 0 ? this.#asOwner(stale) : stale;
    },
    disconnect: (disconnect) =>
      this.#dispatchers.get(disconnect.subscription)?.disconnect(disconnect, this.#env()),
    unblock: (subscription) => this.#dispatchers.get(subscription)?.unblock(),
    tail: (read) => {
      this.#liveLog();
      return this.#tails.read(read);
    },
    locate: (position) => this.#asOwner(this.#log.locate(position)),
    refresh: () => this.#refresh(),
    describe: async () => {
      await this.#catchUpWithLog();
      return this.#asOwner(this.#log.extent);
    },
    describeCursor: async (subscription) => {
      const dispatcher = await this.#dispatcher(subscription);
      await this.#catchUpWithLog();
      return this.#asOwner(this.#report(dispatcher));
    },
    stats: async () => {
      const reports: [string, CursorReport][] = [];
      if (this.#dispatchers.size > 0) await this.#log.refresh(false);
      for (const [incarnation, dispatcher] of this.#dispatchers)
        reports.push([incarnation, await this.#report(dispatcher)]);
      return reports;
    },
    search: async (query) => {
      await this.#refresh();
      await this.#catchUpWithLog();
      const dispatchers = [...this.#dispatchers.values()];
      return search(query, {
        log: this.#log,
        deadLetters: this.#deadLetters,
        dispatchers,
        nowMs: this.#context.clock.now(),
      });
    },
    browseDeadLetters: (query) => this.#asOwner(this.#deadLetters.browse(query)),
    resolveDeadLetters: (query) => {
      this.#retention.reconsider();
      return this.#asOwner(this.#deadLetters.resolve(query));
    },
  };

  async beginTurn(): Promise<void> {
    this.#followCatalog();
    this.#retention.noteLosses();
    if (this.#log.dedup.hasExpired) await this.#log.dedup.expire();
    const dueAtMs = this.#topic ? this.#retention.dueAtMs(this.#topic) : Infinity;
    if (this.#context.clock.now() < dueAtMs) return;
    // A subscription that has just been confirmed holds the default retention back too.
    if (this.#topic?.retentionMs === 'default') await this.#refresh();
    if (this.#topic) await this.#retention.apply(this.#topic);
    this.#retention.noteLosses();
  }

  async endTurn(): Promise<TurnEnd> {
    const topic = this.#topic;
    if (!topic) return this.#clearDeleted();
    const commit = await this.#log.seal();
    this.#retention.noteLosses();
    const env = this.#env();
    const { nowMs } = env;
    for (const { cursor } of this.#dispatchers.values()) cursor.advance(env);
    if (!this.#context.hasUnsentMail()) await this.#mailDeadLetters(topic, nowMs);

    const framing = topic.framing ?? undefined;
    let nextTurnAtMs = await this.#tails.serve(nowMs, framing);
    let wakeAtMs = Math.min(this.#retention.dueAtMs(topic), this.#log.dedup.wakeAtMs);
    for (const dispatcher of this.#dispatchers.values()) {
      const next = await dispatcher.serve(nowMs, framing);
      nextTurnAtMs = Math.min(nextTurnAtMs, next.nextTurnAtMs);
      wakeAtMs = Math.min(wakeAtMs, next.wakeAtMs);
    }
    const { isShared, extent } = this.#log;
    if (isShared && [this.#tails, ...this.#dispatchers.values()].some(({ isAwaited }) => isAwaited))
      this.#log.follow();
    const mayHaveEvents = extent.endOffset > 0 || isShared;
    if (mayHaveEvents) wakeAtMs = Math.min(wakeAtMs, nowMs + REVIEW_INTERVAL_MS);
    return { nextTurnAtMs, wakeAtMs, commit };
  }

  dispose(): void {
    this.#log.dispose();
  }

  async #refresh(): Promise<void> {
    await this.#deps.catalog.fresh();
    this.#followCatalog();
  }

  /** The meta store is the truth about definitions; the partition only ever catches up with it. */
  #followCatalog(): void {
    const { catalog } = this.#deps;
    const { tenant, state } = this.#context;
    if (catalog.version === this.#catalogVersion) return;
    this.#catalogVersion = catalog.version;
    this.#topic = catalog.topicByIncarnation(tenant, this.#incarnation);

    const subscriptions = this.#topic ? catalog.subscriptionsTo(tenant, this.#topic.name) : [];
    for (const subscription of subscriptions) {
      const dispatcher = this.#dispatchers.get(subscription.incarnation) ?? this.#add(subscription);
      dispatcher.redefine(subscription);
      this.#retention.loseBefore(this.#log.extent.firstOffset, dispatcher);
    }
    const wanted = new Set(subscriptions.map(({ incarnation }) => incarnation));
    for (const [incarnation, dispatcher] of this.#dispatchers) {
      if (wanted.has(incarnation)) continue;
      dispatcher.cancelPulls();
      this.#dispatchers.delete(incarnation);
    }
    for (const prefix of [CURSOR_KEYS, DROPPED_KEYS]) {
      for (const key of state.keys(prefix))
        if (!wanted.has(key.slice(prefix.length))) state.delete(key);
    }
  }

  #add(subscription: Subscription): Dispatcher {
    const dispatcher = new Dispatcher(subscription, {
      context: this.#context,
      log: this.#log,
      topic: this.#topic?.name ?? '',
      unsettledMax: this.#deps.limits.unsettledOffsets,
      startOf: (current) => this.#startOf(current),
    });
    this.#dispatchers.set(subscription.incarnation, dispatcher);
    return dispatcher;
  }

  /** Events that the default retention took between locating a start and storing it are no loss. */
  #startOf({ starts }: Subscription): number {
    const start = starts[this.#incarnation]?.[this.#index] ?? 0;
    const topic = this.#topic;
    const losesNothing =
      topic?.retentionMs === 'default' && !topic.retentionBytes && !this.#log.isShared;
    return losesNothing ? Math.max(start, this.#log.extent.firstOffset) : start;
  }

  #report({ cursor }: Dispatcher): Promise<CursorReport> {
    return reportOn(cursor, this.#log, this.#deps.limits.unsettledOffsets);
  }

  async #catchUpWithLog(): Promise<void> {
    await this.#log.refresh(true);
    this.#retention.noteLosses();
  }

  async #dispatcher(subscription: string): Promise<Dispatcher> {
    if (!this.#dispatchers.has(subscription)) await this.#refresh();
    const dispatcher = this.#dispatchers.get(subscription);
    if (dispatcher) return dispatcher;
    throw new MeshError('SUBSCRIPTION_NOT_FOUND', 'the subscription or its topic was deleted');
  }

  /** A deposed owner knows nothing of the events and leases that came after it. */
  #asOwner<T>(answer: T): T {
    this.#context.proveOwnership();
    return answer;
  }

  #env(): CursorEnvironment {
    const { clock, isAlive } = this.#context;
    return { nowMs: clock.now(), random: () => clock.random(), isAlive };
  }

  #liveLog(): PartitionLog {
    if (!this.#topic) throw new MeshError('TOPIC_NOT_FOUND', 'the topic was deleted');
    return this.#log;
  }

  /** The mail commits together with the settling of its events, so each is dead-lettered once. */
  async #mailDeadLetters({ name }: Topic, nowMs: number): Promise<void> {
    const deadLetters: IncomingEvent[] = [];
    let bytes = 0;
    for (const { cursor, subscription } of this.#dispatchers.values()) {
      for (const { offset, phase, failures, reason } of cursor.unsettled()) {
        if (phase !== 'pendingDeadLetter') continue;
        if (bytes >= DEAD_LETTER_BYTES_PER_TURN) break;
        const [event] = await this.#log.reader.lookUp([offset]);
        cursor.drop(offset, event ? 'deadLettered' : 'unreadable');
        if (!event) continue;
        bytes += event.bytes;
        const origin = { topic: name, partition: this.#index, offset, storedAtMs: event.timeMs };
        const cause = { subscriptionId: subscription.id, attempts: failures, reason: reason ?? '' };
        deadLetters.push(toDeadLetter(event, { ...origin, ...cause, atMs: nowMs }));
      }
    }
    mailEvents(this.#context, deadLetterTopicOf(name), deadLetters);
  }

  /** Clears away what a deleted topic has left. Mail on its way out is the runtime's, and stays. */
  async #clearDeleted(): Promise<TurnEnd> {
    this.#tails.cancelReads();
    this.#context.state.clear();
    if (!this.#isLogDestroyed) await this.#log.destroy();
    this.#isLogDestroyed = true;
    return {};
  }
}

function parseId({ id }: ActorContext): { incarnation: string; partition: number } {
  const [incarnation = '', partition] = id.split('/');
  return { incarnation, partition: Number(partition) };
}
