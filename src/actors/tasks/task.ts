import { inboxOf } from '../../model/agents/agent.js';
import { isAtRest, isFinal } from '../../model/agents/task.js';
import { MeshError } from '../../model/errors.js';
import type { Actor, ActorContext, Handlers, TurnEnd } from '../runtime/actor.js';
import { Waiters } from '../runtime/waiters.js';
import { topicAddress } from '../topics/protocol.js';
import { dispatchOf } from './dispatch.js';
import { TaskListing } from './listing.js';
import type {
  CallerMessage,
  PackedView,
  ReplyResult,
  PackedReply,
  TaskProtocol,
} from './protocol.js';
import { TaskPushes } from './pushes.js';
import * as rules from './rules.js';
import { type TaskDependencies, type TaskSettings, UNREAD_CHECK_MS } from './settings.js';
import { TaskLog, taskNotFound } from './task-log.js';
import { sizeOf, watchedWithin } from './watched.js';

/** One task: its record, its updates, and those who wait for them. */
export class TaskActor implements Actor<TaskProtocol> {
  readonly #context: ActorContext;
  readonly #settings: TaskSettings;
  readonly #log: TaskLog;
  readonly #listing: TaskListing;
  readonly #pushes: TaskPushes;
  readonly #waiters: Waiters;

  constructor(context: ActorContext, deps: TaskDependencies) {
    const { settings } = deps;
    this.#context = context;
    this.#settings = settings;
    this.#log = new TaskLog(context);
    this.#listing = new TaskListing(context, this.#log, settings);
    this.#pushes = new TaskPushes(context, this.#log, deps);
    this.#waiters = new Waiters(context);
  }

  readonly handlers: Handlers<TaskProtocol> = {
    send: (send) => this.#asOwner(() => this.#send(send)),
    summary: () =>
      this.#log.exists
        ? { ...this.#log.summary, bytes: this.#log.record.bytes }
        : this.#asOwner(() => null),
    read: (by) =>
      this.#asOwner(() => {
        const { view } = this.#log;
        if (by?.caller === view.caller) this.#log.noteRead();
        this.#log.storeRead();
        const pushes = this.#pushes.reports;
        return pushes.length > 0 ? { ...view, pushes } : view;
      }),
    noteRead: () => this.#log.noteRead(),
    watch: ({ after, minBytes = 0, maxBytes, waitMs }) => {
      if (!this.#log.exists) throw taskNotFound();
      const unseen = () => this.#log.updates.slice(after);
      const isReady = () => {
        const updates = unseen();
        return sizeOf(updates) > minBytes || updates.some(({ state }) => state && isAtRest(state));
      };
      return this.#waiters.park(waitMs, isReady, () => watchedWithin(unseen(), maxBytes));
    },
    cancel: () =>
      this.#asOwner(() => {
        this.#apply(rules.cancel(this.#log.record, this.#env));
        return this.#log.view;
      }),
    delivered: ({ agent, epoch }) =>
      this.#asOwner(() => {
        if (this.#log.exists && this.#log.record.agent === agent)
          this.#apply(rules.delivered(this.#log.record, epoch, this.#env));
      }),
    take: (reply) =>
      this.#asOwner(() => {
        // Also for a repeat: the answer shows the task as it is now, which may be in a later turn.
        rules.checkEpoch(this.#log.record, reply);
        this.#reply(reply);
        const { leaseMs, memo } = this.#log.record;
        return { view: this.#log.view, leaseMs, memo };
      }),
    reply: (reply) => this.#asOwner(() => this.#reply(reply)),
    hold: (holder) => {
      const isHeld = () => this.#log.exists && !rules.refusalOf(this.#log.record, holder);
      return this.#waiters.park(holder.waitMs, () => !isHeld(), isHeld);
    },
    release: (holder) =>
      this.#asOwner(() => this.#apply(rules.release(this.#log.record, holder, this.#env))),
    memo: () =>
      this.#log.exists ? { state: this.#log.record.state, memo: this.#log.record.memo } : null,
    pushConfigs: () =>
      this.#asOwner(() => {
        if (!this.#log.exists) throw taskNotFound();
        return this.#pushes.configs;
      }),
    setPushConfig: (config) =>
      this.#asOwner(() => {
        if (!this.#log.exists) throw taskNotFound();
        this.#pushes.checkRoomFor(config);
        this.#pushes.set(config);
      }),
    removePushConfig: (id) => this.#asOwner(() => this.#pushes.remove(id)),
  };

  beginTurn(): void {
    if (!this.#log.exists) return;
    this.#pushes.noteOutcomes();
    const env = this.#env;
    const { record } = this.#log;
    if (!isFinal(record.state)) this.#apply(rules.advance(record, env));
    else if (env.nowMs >= this.#keptUntilMs) this.#delete();
  }

  endTurn(): TurnEnd {
    const { storage, fence } = this.#context;
    const nextTurnAtMs = this.#waiters.serve();
    if (!this.#log.exists) return { nextTurnAtMs };
    const { record, clock } = this.#log;
    const dueAtMs = clock.toSteadyMs(Math.min(this.#dueAtMs, this.#pushes.dueAtMs));
    // Each start reads all the updates, so a task that is being worked on stays.
    const busy = record.state === 'working' || this.#pushes.isBusy;
    return {
      nextTurnAtMs,
      wakeAtMs: Math.min(dueAtMs, this.#listing.dueAtMs),
      busy,
      commit: async (change) => {
        if (change) await storage.state.write(fence, change);
        this.#pushes.sendDue();
        if (!this.#listing.isBehind) return;
        await this.#listing.catchUp();
        // Another turn must drop the listing's wake before passivation. These have one coming.
        if (!busy && this.#context.unsentMailBytes() === 0) this.#context.poke();
      },
    };
  }

  beforePassivation(): Promise<void> {
    this.#listing.store();
    this.#log.storeRead();
    return Promise.resolve();
  }

  dispose(): void {
    this.#pushes.stop();
  }

  get #env(): rules.TaskEnv {
    return {
      nowMs: this.#log.clock.now(),
      wallMs: this.#context.clock.wallMs(),
      settings: this.#settings,
    };
  }

  get #keptUntilMs(): number {
    const { record, readAtMs } = this.#log;
    return rules.keptUntilMs(
      record,
      { readAtMs, isPushing: this.#pushes.isBehind },
      this.#settings,
    );
  }

  get #dueAtMs(): number {
    const { record } = this.#log;
    if (!isFinal(record.state)) return rules.dueAtMs(record);
    return Math.min(this.#keptUntilMs, this.#env.nowMs + UNREAD_CHECK_MS);
  }

  #send(send: CallerMessage): PackedView {
    const { retry, push } = send;
    const log = this.#log;
    if (!log.exists && send.continues) throw taskNotFound();
    const named = retry && `message ${retry.id}\n`;
    const key = retry && `${named ?? ''}${retry.digest}`;
    const earlier = named === null ? undefined : log.findKey(named);
    if (earlier === key) return log.view;
    if (earlier !== undefined)
      throw new MeshError('TASK_CONFLICT', 'this messageId was used for another message');

    if (push) this.#pushes.checkRoomFor(push);
    const transition = log.exists
      ? rules.nextTurn(log.record, send, this.#env)
      : rules.begin(this.#context.id, send, this.#env);
    this.#apply(transition, key);
    if (push) this.#pushes.set(push);
    return log.view;
  }

  #reply(reply: PackedReply): ReplyResult {
    const log = this.#log;
    const { epoch, instance, updateId } = reply;
    const key = updateId === null ? null : `reply ${JSON.stringify([epoch, instance, updateId])}`;
    const isRepeat = key !== null && log.findKey(key) !== undefined;
    if (!isRepeat) this.#apply(rules.answer(log.record, reply, this.#env), key);
    return { state: log.record.state, sequence: log.updates.length, isRepeat };
  }

  #apply(transition: rules.Transition | undefined, key: string | null = null): void {
    if (!transition) return;
    const { meter, tenant } = this.#context;
    const { record, dispatch, hasExpired } = transition;
    const { agent, state } = record;
    if (!this.#log.exists) meter.count('submitted_tasks', { tenant, agent });
    this.#log.apply(transition, key);
    if (isFinal(state)) meter.count('finished_tasks', { tenant, agent, state });
    if (hasExpired) meter.count('expired_tasks', { tenant, agent });
    if (dispatch === 'lease') meter.count('redispatched_tasks', { tenant, agent });
    if (!dispatch) return;
    const topic = inboxOf(agent);
    meter.count('published_events', { tenant, topic });
    // The inbox drops a repeat as it does any retry, and could not remember a sender's sequence for each task.
    this.#context.mailRepeatable(topicAddress(tenant, topic), [
      dispatchOf(record, this.#log.request),
    ]);
  }

  /** A deposed owner's state may be out of date, so even its refusals wait for a fenced write. */
  #asOwner<T>(decide: () => T): T {
    this.#context.proveOwnership();
    return decide();
  }

  #delete(): void {
    this.#pushes.dropAll('the task has passed runtime.tasks.retentionMs');
    this.#listing.reset();
    this.#log.clear();
  }
}
