import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { Parked } from '../../../../dist/src/actors/runtime/actor.js';
import { ActorState } from '../../../../dist/src/actors/runtime/actor-state.js';
import { topicKinds } from '../../../../dist/src/actors/topics/kinds.js';
import { toBatches } from '../../../../dist/src/actors/topics/log/batch.js';
import { deferred } from '../../../../dist/src/lib/async.js';
import { MeshError } from '../../../../dist/src/model/errors.js';
import { parseEvent, UNLIMITED } from '../../../../dist/src/model/event/index.js';
import { DEFAULT_LIMITS } from '../../../../dist/src/model/limits.js';
import { DEFAULT_SUBSCRIPTION_OPTIONS } from '../../../../dist/src/model/subscription.js';
import { DEFAULT_TOPIC_SETTINGS } from '../../../../dist/src/model/topic.js';
import { memoryStorage } from '../../../simulation/world/memory-storage.js';
import { event } from '../../../support/api.js';
import { memoryBroker } from '../../../support/memory-broker.js';

const TURNS_IN_A_ROW_MAX = 500;

export const connection = (id, puller = id) => ({
  id,
  puller,
  account: puller,
  workerId: 'process',
  isConnection: true,
});

/** A real partition, whose clock, turns and crashes are in the test's hands. Its first subscription is `s`. */
export class Rig {
  nowMs = 1;
  /** How far the time of day has been set ahead. */
  wallLeadMs = 0;
  storage = memoryStorage();
  topic = { ...DEFAULT_TOPIC_SETTINGS, tenant: 'default', name: 'topic', incarnation: 't' };
  logged = [];
  mailed = [];
  #limits;
  #subscriptions = new Map();
  #onChange;
  #fence = { actor: 'partition/default/t/0', shard: 0, epoch: 1 };
  #actor;
  #state;
  #answers = [];
  #onAnswer;
  #nextTurnAtMs = 0;
  #published = 0;
  #mustWrite = false;
  #kinds;
  #limiter;
  /** Messages between the partition and its limiter, each as the function that delivers it. */
  #inTransit = [];
  /** Says of each request to the limiter whether its answer is lost, with the limiter's memory. */
  losesAnswer = () => false;

  constructor(options, limits) {
    this.#limits = { ...DEFAULT_LIMITS, ...limits };
    this.subscribe('s', options, { id: 'id' });
  }

  /** Keeps the topic's events in a broker, whose watches never end. Call it before `start`. */
  async useBroker() {
    const broker = { ...memoryBroker(), watch: () => new Promise(() => {}) };
    const { partitions, ...inBroker } = await broker.openTopic('default', 'topic', 1);
    this.storage.broker = broker;
    this.topic = { ...this.topic, partitions, inBroker };
    return broker.topics.get('topic').logs[0];
  }

  /** Call it before `start`. */
  subscribe(incarnation, options, fields) {
    this.#subscriptions.set(incarnation, {
      id: incarnation,
      incarnation,
      generation: 0,
      starts: {},
      pausedFor: null,
      ...fields,
      options: { ...DEFAULT_SUBSCRIPTION_OPTIONS, ...options },
    });
  }

  /** Drops what is in memory, parked pulls too, and starts from storage. */
  async start({ isNewOwner = false } = {}) {
    this.#actor?.dispose();
    if (isNewOwner) this.#fence = { ...this.#fence, epoch: this.#fence.epoch + 1 };
    this.#state = new ActorState((await this.storage.state.claim(this.#fence)).entries);
    this.#answers = [];
    this.#nextTurnAtMs = 0;
    const catalog = {
      fresh: async () => {},
      topicByIncarnation: () => this.topic,
      subscriptionsTo: () => [...this.#subscriptions.values()],
      subscriptionByIncarnation: (tenant, incarnation) => this.#subscriptions.get(incarnation),
      onSubscriptionChange: (tenant, topic, listener) => void (this.#onChange = listener),
    };
    this.#kinds ??= topicKinds({ catalog, limits: this.#limits, retentionGraceMs: 100 });
    this.#actor = await this.#kinds[0].start(this.#context());
    return this;
  }

  /** Null deletes the subscription. If it `restarts`, the partition is not in memory at the time. */
  async redefine(options, fields = {}, { restarts = false, subscription = 's' } = {}) {
    const old = this.#subscriptions.get(subscription);
    if (options)
      this.subscribe(subscription, { ...old.options, ...options }, { ...old, ...fields });
    else this.#subscriptions.delete(subscription);
    if (restarts) await this.start();
    else this.#onChange(subscription);
    await this.ask('refresh', null);
  }

  /** Takes one turn. If it `crashes`, that is at its commit, and the partition starts again. */
  async turn(messages = [], { crashes = false } = {}) {
    const actor = this.#actor;
    await actor.beginTurn();
    const answers = [];
    for (const [name, body, onAnswer = () => {}] of messages) {
      this.#onAnswer = onAnswer;
      const answer = await actor.handlers[name](body);
      if (!(answer instanceof Parked)) answers.push(() => onAnswer(answer));
    }
    const { nextTurnAtMs = Infinity, wakeAtMs = Infinity, commit } = await actor.endTurn();
    if (crashes) return void (await this.start());
    const change =
      this.#state.takeChange() ?? (this.#mustWrite ? { puts: [], deletes: [] } : undefined);
    this.#mustWrite = false;
    if (commit) await commit(change);
    else if (change) await this.storage.state.write(this.#fence, change);
    this.#nextTurnAtMs = Math.min(nextTurnAtMs, wakeAtMs);
    for (const answer of [...answers, ...this.#answers.splice(0)]) answer();
  }

  get wantsTurn() {
    return this.#nextTurnAtMs <= this.nowMs || this.#inTransit.length > 0;
  }

  /** Gives it the turns that it asks for, and no others. */
  async settleDown() {
    for (let turns = 0; this.wantsTurn; turns++) {
      assert(turns < TURNS_IN_A_ROW_MAX, 'it comes to rest');
      await (this.#inTransit.shift()?.() ?? this.turn());
    }
  }

  async ask(name, body) {
    let answer;
    await this.turn([[name, body, (value) => (answer = value)]]);
    await this.settleDown();
    return answer;
  }

  /** The message that appends an event for each set of attributes. */
  append(attributes) {
    const texts = attributes.map((own) => JSON.stringify(event(this.#published++, own)));
    const events = texts.map((text) => parseEvent(Buffer.from(text), UNLIMITED));
    return ['append', { batches: toBatches(events) }];
  }

  pull(fields) {
    const { max = 1000 } = fields;
    const usual = { holder: connection('a'), serial: 1, lastAttempts: 'any', leaseMs: 0 };
    const room = { max, window: 1e6, limit: 1e6, openElsewhere: 0 };
    const waiting = { lostAfter: null, known: null, waitMs: 0 };
    return ['pull', { subscription: 's', ...usual, ...room, ...waiting, ...fields }];
  }

  settle(leases, settlement, subscription = 's') {
    const { generation } = this.#subscriptions.get(subscription);
    return ['settle', { subscription, generation, leases, settlement }];
  }

  /** Resolves to the leases. */
  async take(fields = {}) {
    const { leased } = await this.ask(...this.pull(fields));
    return leased?.offsets.map((offset, at) => [offset, leased.deliveryCounts[at]]) ?? [];
  }

  report(subscription = 's') {
    return this.ask('describeCursor', subscription);
  }

  #askLimiter(request) {
    const kind = this.#kinds.find(({ name }) => name === 'limiter');
    const fence = { actor: 'limiter/default/s', shard: 0, epoch: 1 };
    const ask = async (_, name, body) => void this.#inTransit.push(() => this.turn([[name, body]]));
    const writeAhead = (puts) => this.storage.state.write(fence, { puts, deletes: [] });
    const answer = deferred();
    this.#inTransit.push(async () => {
      if (!this.#limiter) {
        const state = new ActorState((await this.storage.state.claim(fence)).entries);
        this.#limiter = {
          state,
          actor: kind.start({ ...this.#context(), id: 's', fence, state, ask, writeAhead }),
        };
      }
      const { state, actor } = this.#limiter;
      await actor.beginTurn();
      const [outcome] = await Promise.allSettled([actor.handlers.acquire(request)]);
      await actor.endTurn();
      await this.storage.state.write(fence, state.takeChange() ?? { puts: [], deletes: [] });
      if (this.losesAnswer()) this.#limiter = undefined;
      if (this.#limiter && outcome.value) answer.resolve(outcome.value);
      else answer.reject(outcome.reason ?? new MeshError('UNAVAILABLE', 'lost'));
      await Promise.allSettled([answer.promise]);
    });
    return answer.promise;
  }

  #context() {
    const now = () => this.nowMs;
    const log = (fields, message) => this.logged.push({ ...fields, message });
    const ignore = () => {};
    return {
      tenant: 'default',
      id: 't/0',
      processId: 'process',
      fence: this.#fence,
      state: this.#state,
      storage: this.storage,
      clock: {
        now,
        wallMs: () => this.nowMs + this.wallLeadMs,
        uptimeMs: now,
        random: () => 0.5,
        randomId: randomUUID,
      },
      logger: { warn: log, error: log },
      meter: { count: ignore, time: ignore },
      isAlive: () => true,
      ask: (_, name, request) => this.#askLimiter(request),
      poke: () => void (this.#nextTurnAtMs = 0),
      park: () => {
        const onAnswer = this.#onAnswer;
        return new Parked((answer) => this.#answers.push(() => onAnswer(answer)));
      },
      writeAhead: (puts) => this.storage.state.write(this.#fence, { puts, deletes: [] }),
      unsentMailBytes: () => 0,
      mail: (...message) => void this.mailed.push(message),
      charge: ignore,
      announce: ignore,
      proveOwnership: () => void (this.#mustWrite = true),
    };
  }
}
