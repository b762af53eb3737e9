import { setTimeout as sleep } from 'node:timers/promises';
import { DEDUPE, DEDUPE_TOPIC, DedupeLoad } from './dedupe.js';
import { withTimeout } from './endpoints.js';
import { checkFollowUps, FOLLOW_UP_TOPIC } from './follow-ups.js';
import { LATER_TOPIC, LaterLoad } from './later.js';
import { readLog } from './outcome.js';
import { randomSeries } from './random.js';
import { timeOverHttp } from './time-over-http.js';

const STEP_MS_MAX = 800;
const WATCHER = 'later-watcher';
/** How often, a second apart, it looks for follow-ups that are still on their way. */
const MAIL_LOOKS_MAX = 15;

/** The load on the topics beside the main one: delayed events, schedules, `dedupe` and follow-ups. */
export class SideLoads {
  /** Those of the handlers that ack with follow-ups. */
  runs = [];
  #endpoints;
  #random = randomSeries('side loads');
  #later;
  #deduped;
  /** When a consumer first saw each event of the topic of delayed ones. */
  #seenMs = new Map();

  /** Its load ends when `endpoints` does. */
  static async start(endpoints, fail) {
    for (const [topic, settings] of [
      [LATER_TOPIC],
      [DEDUPE_TOPIC, { dedupe: DEDUPE }],
      [FOLLOW_UP_TOPIC],
    ]) {
      const body = { partitions: 4, retentionMs: null, ...settings };
      await endpoints.retrying((api) => api.admin('PUT', `/topics/${topic}`, body));
    }
    await endpoints.post('/events/subscribe', {
      clientId: WATCHER,
      topic: LATER_TOPIC,
      ackTimeoutMs: 2000,
    });
    const loads = new SideLoads(endpoints, fail);
    void loads.#watch().catch(fail);
    return loads;
  }

  constructor(endpoints, fail) {
    const deps = { random: this.#random, sleep, now: Date.now, fail };
    const mesh = timeOverHttp(endpoints);
    this.#endpoints = endpoints;
    this.#later = new LaterLoad(mesh, deps);
    this.#deduped = new DedupeLoad(mesh, deps);
  }

  /** Resolves once it has stopped, and nothing is still to fire. */
  async runWhile(goesOn) {
    const loads = [this.#later, this.#deduped];
    for (; goesOn(); await sleep(this.#random() * STEP_MS_MAX))
      for (const load of loads) load.step();
    await Promise.all(loads.map((load) => load.finish()));
  }

  /** What `checkLater`, `checkDedupe` and `checkFollowUps` take. */
  async outcome(deadIds) {
    const read = (topic) => this.#endpoints.retrying((api) => readLog(api, topic));
    const log = (await read(LATER_TOPIC)).map((entry) => {
      return { ...entry, enteredMs: this.#seenMs.get(entry.id) ?? Date.now() };
    });
    let followUps;
    for (let looks = 1; ; looks++, await sleep(1000)) {
      followUps = { runs: this.runs, log: await read(FOLLOW_UP_TOPIC), deadIds };
      if (looks === MAIL_LOOKS_MAX || checkFollowUps(followUps).next().done) break;
    }
    return {
      // All the nodes are on this machine.
      later: { history: this.#later.history, log, clocks: { aheadMs: 0, behindMs: 0 } },
      deduped: { history: this.#deduped.history, log: await read(DEDUPE_TOPIC) },
      followUps,
    };
  }

  async #watch() {
    const path = `/events/poll?clientId=${WATCHER}&timeoutMs=1000`;
    for (;;) {
      const entries = await this.#endpoints.retrying((api) =>
        api.ok('GET', path, undefined, withTimeout()),
      );
      for (const { event } of entries)
        if (!this.#seenMs.has(event.id)) this.#seenMs.set(event.id, Date.now());
      const deliveryIds = entries.map(({ deliveryId }) => deliveryId);
      if (entries.length > 0)
        await this.#endpoints.retrying((api) =>
          api.ok('POST', '/events/ack', { deliveryIds }, withTimeout()),
        );
    }
  }
}
