import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../support/wait.js';
import { consume } from './consumer.js';
import { Endpoints } from './endpoints.js';
import { eventText } from './events.js';
import { emptyHistory, now } from './history.js';
import { readOutcome } from './outcome.js';
import { randomSeries } from './random.js';
import { TRANSPORTS } from './transports.js';

const POLICY = { groups: ['billing', 'shipping'], ackTimeoutMs: 2000, maxAttempts: 3 };
const PARTITIONS = 8;
const PUBLISHERS = 4;
const KEYS = 24;
const PAUSE_MS_MAX = 20;
const BATCH_EVENTS = 8;
const CHANCES = { batch: 0.15, repeat: 0.05, poison: 0.005 };
/** However the test goes, the load ends by itself. */
const EVENTS_MAX = 50_000;
const DURATION_MS_MAX = 280_000;

/**
 * Keyed publishing to one topic, and two groups that each consume it over every transport. It
 * retries as a careful client does, and records what it sees in `history`.
 */
export class Load {
  history;
  #topic;
  #endpoints;
  #stopping = new AbortController();
  #failure;
  #isPublishing = true;
  #publishers = [];
  #consumers = [];
  #subscriptions = new Map();
  #events = 0;
  /** For each publisher, when the last of its confirmed publishes began. */
  #progressMs = Array(PUBLISHERS).fill(-Infinity);

  /** Runs until `finish`, or until the test ends. See `Endpoints` about `urls`. */
  static async start(t, urls, { topic = 'chaos', ...policy } = {}) {
    const load = new Load(urls, topic, { ...POLICY, ...policy });
    t.teardown(() => load.#stopping.abort());
    await load.#start();
    return load;
  }

  constructor(urls, topic, policy) {
    const { signal } = this.#stopping;
    setMaxListeners(0, signal);
    setTimeout(() => this.#fail(new Error('the load ran out of time')), DURATION_MS_MAX).unref();
    this.history = emptyHistory(policy);
    this.#topic = topic;
    this.#endpoints = new Endpoints(urls, randomSeries('nodes'), signal);
  }

  /** Call it just before causing a fault. */
  noteFault(name) {
    this.history.faults.push({ name, atMs: now() });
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
  async finish() {
    this.#isPublishing = false;
    await Promise.all(this.#publishers);
    const outcome = await this.#until('the backlog to be consumed', () =>
      this.#endpoints.retrying((api) => readOutcome(api, this.#topic, this.#subscriptions)),
    );
    this.#stopping.abort();
    await Promise.all(this.#consumers);
    return outcome;
  }

  async #start() {
    const { groups, ...options } = this.history.policy;
    const [endpoints, topic, history, fail] = [
      this.#endpoints,
      this.#topic,
      this.history,
      this.#fail,
    ];
    const { signal } = this.#stopping;
    await endpoints.retrying((api) =>
      api.admin('PUT', `/topics/${topic}`, { partitions: PARTITIONS }),
    );
    for (const group of groups) {
      for (const transport of Object.keys(TRANSPORTS)) {
        const clientId = `${topic}-${group}-${transport}`;
        const subscribe = { clientId, topic, group, backoffMs: 20, ...options };
        const { subscriptionId } = await endpoints.post('/events/subscribe', subscribe);
        this.#subscriptions.set(subscriptionId, group);
        const consumer = { group, clientId, transport, random: randomSeries(clientId) };
        this.#consumers.push(
          consume({ ...consumer, history, endpoints, signal, fail }).catch(fail),
        );
      }
    }
    this.#publishers = this.#progressMs.map((_, index) => this.#publishAll(index).catch(fail));
  }

  async #publishAll(index) {
    const random = randomSeries(`publisher ${index}`);
    const newEvent = () => {
      const [id, key] = [`e${this.#events++}`, `k${Math.floor(random() * KEYS)}`];
      const padding = Math.floor(random() * 1000);
      return {
        id,
        key,
        text: eventText({ id, key, padding, isPoison: random() < CHANCES.poison }),
      };
    };
    while (this.#isPublishing && this.#events < EVENTS_MAX) {
      const startMs = now();
      const events = Array.from({ length: random() < CHANCES.batch ? BATCH_EVENTS : 1 }, newEvent);
      await this.#publish(events);
      this.#progressMs[index] = startMs;
      await sleep(random() * PAUSE_MS_MAX);
      if (random() < CHANCES.repeat) await this.#publish(events.slice(0, 1));
    }
  }

  async #publish(events) {
    const publishes = events.map((event) => ({ ...event, startMs: now(), confirmedMs: Infinity }));
    this.history.publishes.push(...publishes);
    const texts = events.map(({ text }) => text);
    const [route, body] =
      texts.length > 1 ? ['publish-batch', `[${texts}]`] : ['publish', texts[0]];
    const path = `/events/${route}?topic=${this.#topic}`;
    const { partition, offset } = await this.#endpoints.post(path, body);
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
