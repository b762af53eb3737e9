import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { eventually } from '../support/wait.js';
import { consume } from './consumer.js';
import { Endpoints } from './endpoints.js';
import { eventText } from './events.js';
import { emptyHistory, now } from './history.js';
import { readOutcome } from './outcome.js';
import { randomSeries } from './random.js';
import { SideLoads } from './side-loads.js';
import { tasksOverHttp } from './tasks-over-http.js';
import { TaskLoad } from './tasks.js';
import { TRANSPORTS } from './transports.js';

const POLICY = { groups: ['billing', 'shipping'], ackTimeoutMs: 2000, maxAttempts: 3 };
/** A further group, which gets only the events that have a `tenant`, and acks with follow-ups. */
const LIMITED = {
  group: 'limited',
  rateLimit: { perSecond: 12, burst: 3, by: 'tenant' },
  concurrencyLimit: { max: 2, by: 'tenant' },
  fairBy: 'tenant',
  filters: [{ prefix: { tenant: 't' } }],
};
const TENANTS = 3;
export const TOPIC = 'chaos';
export const PARTITIONS = 8;
export const KEYS = Array.from({ length: 24 }, (_, index) => `k${index}`);
const BATCH_EVENTS = 8;
const CHANCES = { repeat: 0.05, poison: 0.005, tenant: 0.02 };
const PUBLISHERS = Array(4).fill({ keys: KEYS, batchChance: 0.15, pauseMsMax: 20 });
const TASK_PAUSE_MS_MAX = 400;
/** However the test goes, the load ends by itself. */
const LIMITS = { eventsMax: 50_000, durationMsMax: 280_000 };

export const keysOf = (partition) => KEYS.filter((key) => crc32(key) % PARTITIONS === partition);

/**
 * Keyed publishing to one topic, and two groups that each consume it over every transport. It
 * retries as a careful client does, and records what it sees in `history`.
 */
export class Load {
  history;
  #eventsMax;
  #endpoints;
  #stopping = new AbortController();
  #failure;
  #isPublishing = true;
  #publishers = [];
  #consumers = [];
  #tasks;
  #sideLoads;
  #subscriptions = new Map();
  #events = 0;
  /** For each publisher, when the last of its confirmed publishes began. */
  #progressMs = [];

  /** Runs until `finish`, or until the test ends. See `Endpoints` about `urls`. */
  static async start(
    t,
    urls,
    {
      publishers = PUBLISHERS,
      limits = LIMITS,
      hasTasks = false,
      hasTimeAndFlow = false,
      ...policy
    } = {},
  ) {
    const load = new Load(urls, limits, {
      ...POLICY,
      ...policy,
      ...(hasTimeAndFlow && { limited: LIMITED }),
    });
    t.teardown(() => load.#stopping.abort());
    if (hasTimeAndFlow) load.#sideLoads = await SideLoads.start(load.#endpoints, load.#fail);
    await load.#start(publishers);
    if (hasTasks) await load.#startTasks();
    return load;
  }

  constructor(urls, { eventsMax, durationMsMax }, policy) {
    const { signal } = this.#stopping;
    setMaxListeners(0, signal);
    setTimeout(() => this.#fail(new Error('the load ran out of time')), durationMsMax).unref();
    this.history = emptyHistory(policy);
    this.#eventsMax = eventsMax;
    const onRefusal = (cause) => this.history.refusals.push({ atMs: now(), cause });
    this.#endpoints = new Endpoints(urls, randomSeries('nodes'), signal, onRefusal);
  }

  /** How many different events have been sent. */
  get events() {
    return this.#events;
  }

  /** Call it just before causing a fault. Returns the `Fault`. */
  noteFault(name, details) {
    this.history.faults.push({ name, atMs: now(), ...details });
    return this.history.faults.at(-1);
  }

  /** Publishes one event to a partition, trying this node first. */
  aim(url, partition, id = `e${this.#events}`) {
    const [key] = keysOf(partition);
    const event = { id, key, text: eventText({ id, key, padding: 0 }), isAimed: true };
    this.#events += 1;
    return this.#publish([event], url).catch(this.#fail);
  }

  /** Resolves once every publisher has got a new event through, and something has been received. */
  async progress() {
    const sinceMs = now();
    await this.#until('progress', () => {
      const { atMs } = this.history.receipts.at(-1) ?? {};
      return Math.min(...this.#progressMs, atMs) > sinceMs;
    });
  }

  /** Stops publishing, lets the consumers catch up, and resolves to the `Outcome`. */
  async finish(readLog) {
    this.#isPublishing = false;
    await Promise.all(this.#publishers);
    let tasks;
    this.#tasks?.finish().then((ended) => (tasks = [this.#tasks.history, ended]), this.#fail);
    await this.#until('the tasks to end', () => !this.#tasks || tasks);
    const outcome = await this.#until('the backlog to be consumed', () =>
      this.#endpoints.retrying((api) => readOutcome(api, TOPIC, this.#subscriptions, readLog)),
    );
    const dead = outcome.deadLetters.filter(({ group }) => group === LIMITED.group);
    const sides = await this.#sideLoads?.outcome(dead.map(({ id }) => id));
    this.#stopping.abort();
    await Promise.all(this.#consumers);
    return { ...outcome, ...sides, tasks };
  }

  async #start(publishers) {
    const { groups, limited, ...options } = this.history.policy;
    const [endpoints, history, fail] = [this.#endpoints, this.history, this.#fail];
    const { signal } = this.#stopping;
    await endpoints.retrying((api) =>
      api.admin('PUT', `/topics/${TOPIC}`, { partitions: PARTITIONS }),
    );
    const consumers = [];
    for (const own of [...groups.map((group) => ({ group })), ...(limited ? [limited] : [])]) {
      const { group } = own;
      const runs = own === limited ? this.#sideLoads.runs : undefined;
      for (const transport of Object.keys(TRANSPORTS)) {
        const clientId = `${TOPIC}-${group}-${transport}`;
        const subscribe = { clientId, topic: TOPIC, backoffMs: 20, ...options, ...own };
        const { subscriptionId } = await endpoints.post('/events/subscribe', subscribe);
        this.#subscriptions.set(subscriptionId, group);
        consumers.push({ group, clientId, transport, runs, random: randomSeries(clientId) });
      }
    }
    this.#progressMs = publishers.map(() => -Infinity);
    this.#publishers = publishers.map((each, index) => this.#publishAll(each, index).catch(fail));
    if (limited)
      this.#publishers.push(this.#sideLoads.runWhile(() => this.#isPublishing).catch(fail));
    // A poll gets only what no stream has room for, so the polls go first.
    for (const transport of Object.keys(TRANSPORTS)) {
      for (const consumer of consumers.filter((each) => each.transport === transport))
        this.#consumers.push(
          consume({ ...consumer, history, endpoints, signal, fail }).catch(fail),
        );
      if (transport === 'poll')
        await this.#until('a poll to be answered', () => history.receipts.length > 0);
    }
  }

  async #startTasks() {
    const random = randomSeries('tasks');
    const isCalm = () => !this.#isPublishing;
    const deps = { random, sleep, isCalm, fail: this.#fail };
    this.#tasks = new TaskLoad(await tasksOverHttp(this.#endpoints), deps);
    const sendAll = async () => {
      for (; this.#isPublishing; await sleep(random() * TASK_PAUSE_MS_MAX))
        await this.#tasks.send();
    };
    this.#publishers.push(sendAll().catch(this.#fail));
  }

  async #publishAll({ keys, batchChance, pauseMsMax }, index) {
    const random = randomSeries(`publisher ${index}`);
    const newEvent = (tenant) => {
      const [id, key] = [`e${this.#events++}`, keys[Math.floor(random() * keys.length)]];
      const padding = Math.floor(random() * 1000);
      return {
        id,
        key,
        text: eventText({ id, key, padding, tenant, isPoison: random() < CHANCES.poison }),
      };
    };
    while (this.#isPublishing && this.#events < this.#eventsMax) {
      const startMs = now();
      // A whole batch has one tenant, which is more than its limits let through at once.
      const hasTenant = this.#sideLoads && random() < CHANCES.tenant;
      const tenant = hasTenant ? `t${Math.floor(random() * TENANTS)}` : undefined;
      const events = Array.from({ length: random() < batchChance ? BATCH_EVENTS : 1 }, () =>
        newEvent(tenant),
      );
      await this.#publish(events);
      this.#progressMs[index] = startMs;
      await sleep(random() * pauseMsMax);
      if (random() < CHANCES.repeat) await this.#publish(events.slice(0, 1));
    }
  }

  async #publish(events, firstUrl) {
    const publishes = events.map((event) => ({ ...event, startMs: now(), confirmedMs: Infinity }));
    this.history.publishes.push(...publishes);
    const texts = events.map(({ text }) => text);
    const [route, body] =
      texts.length > 1 ? ['publish-batch', `[${texts}]`] : ['publish', texts[0]];
    const path = `/events/${route}?topic=${TOPIC}`;
    const { partition, offset } = await this.#endpoints.post(path, body, firstUrl);
    for (const publish of publishes)
      Object.assign(publish, { confirmedMs: now(), partition, offset });
  }

  async #until(what, probe) {
    const result = await eventually(() => this.#failure ?? probe(), what, 60_000);
    if (this.#failure) throw this.#failure;
    return result;
  }

  #fail = (error) => {
    if (!this.#stopping.signal.aborted) this.#failure = error;
    this.#stopping.abort();
  };
}
