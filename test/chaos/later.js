import { range } from '../../dist/src/lib/collections.js';
import { eventText } from './events.js';

export const LATER_TOPIC = 'later';
const DELAY_MS_MAX = 4000;
const KEYS = 6;
const POLL_MS = 250;

/**
 * Delayed events and schedules on one topic, for the chaos run and the simulator. All its times are
 * times of day by the clients' clock. Each call of `mesh` insists until it is answered:
 *
 * - `publish(topic, texts, delay)` gives `{deliverAtMs}`.
 * - `put(topic, name, text, timing)` gives `{nextAtMs, wasRetried}`.
 * - `cancel(topic, name)` gives `{outcome}`: cancelled, fired or unknown.
 * - `isWaiting(topic)` says whether anything is still to fire.
 */
export class LaterLoad {
  history = { delayed: [], oneTime: [], recurring: [] };
  #mesh;
  #deps;
  #count = 0;
  #running = [];

  /** `deps`: `random()`, `sleep(ms)`, `now()` and `fail(error)`. */
  constructor(mesh, deps) {
    this.#mesh = mesh;
    this.#deps = deps;
    const everyMs = 300 + this.#below(1200);
    for (const [name, timing] of [
      ['interval', { everyMs }],
      ['cron', { cron: '*/2 * * * * *', timezone: 'Europe/Berlin' }],
    ])
      this.history.recurring.push({ name, timing, announcedMs: [], wasRetried: false });
  }

  /** Starts one thing, which goes on by itself. */
  step() {
    const recur = () => this.#putRecurring(this.history.recurring[this.#below(2)]);
    const [delay, remind] = [() => this.#publishLater(), () => this.#remind()];
    this.#running.push(
      [delay, delay, remind, remind, recur][this.#below(5)]().catch(this.#deps.fail),
    );
  }

  /**
   * Resolves once all has fired or been cancelled. Asking would wake an actor that has overslept, so
   * it first keeps quiet until `quietMs` after the last due time.
   */
  async finish(quietMs = 0) {
    const { sleep, now } = this.#deps;
    await Promise.all(this.#running);
    const { delayed, oneTime } = this.history;
    const duesMs = [
      ...delayed.map(({ answersMs }) => answersMs[0]),
      ...oneTime.map(({ puts }) => puts.at(-1).nextAtMs),
    ];
    await sleep(Math.max(now(), ...duesMs) + quietMs - now());
    const used = this.history.recurring.filter(({ announcedMs }) => announcedMs.length > 0);
    const cancel = ({ name }) => this.#mesh.cancel(LATER_TOPIC, name);
    const end = async (schedule) => {
      const lastMs = Math.max(...schedule.announcedMs);
      while ((await this.#putRecurring(schedule)) <= lastMs) await sleep(POLL_MS);
      schedule.announcedMs = schedule.announcedMs.filter((dueMs) => dueMs <= lastMs);
      await cancel(schedule);
      schedule.cancelledMs = now();
    };
    await Promise.all(used.map(end));
    while (await this.#mesh.isWaiting(LATER_TOPIC)) {
      await sleep(POLL_MS);
      // A try that was given up may have put it again.
      await Promise.all(used.filter(({ wasRetried }) => wasRetried).map(cancel));
    }
  }

  async #publishLater() {
    const { random, sleep, now } = this.#deps;
    const delay = this.#newDelay();
    // Over HTTP a batch is answered with one time, which only `atMs` makes true of all its events.
    const events = range('atMs' in delay ? 1 + this.#below(4) : 1).map(() => this.#newEvent());
    const publish = { events, delay, startMs: now(), confirmedMs: Infinity, answersMs: [] };
    this.history.delayed.push(publish);
    const texts = events.map(({ text }) => text);
    const send = async () =>
      publish.answersMs.push((await this.#mesh.publish(LATER_TOPIC, texts, delay)).deliverAtMs);
    await send();
    publish.confirmedMs = now();
    if (random() < 0.3) await sleep(random() * DELAY_MS_MAX).then(send);
  }

  /** A one-time schedule, which may be replaced or cancelled at about the time that it is due. */
  async #remind() {
    const { random, sleep, now } = this.#deps;
    const schedule = { name: `reminder-${this.#count}`, puts: [] };
    this.history.oneTime.push(schedule);
    for (let isLast = false; !isLast;) {
      const put = { ...this.#newEvent(), delay: this.#newDelay(), startMs: now() };
      schedule.puts.push(put);
      const answer = await this.#mesh.put(LATER_TOPIC, schedule.name, put.text, put.delay);
      Object.assign(put, answer, { confirmedMs: now() });
      const dueMs = put.delay.atMs ?? put.startMs + put.delay.delayMs;
      const leftMs = Math.max(0, dueMs - now());
      await sleep(
        random() < 0.5 ? Math.max(0, leftMs - 20 + random() * 40) : random() * 2 * leftMs,
      );
      // A try that was given up may still take effect, and would undo the next PUT.
      isLast = put.wasRetried || random() < 0.7;
    }
    if (random() < 0.6)
      schedule.outcome = (await this.#mesh.cancel(LATER_TOPIC, schedule.name)).outcome;
  }

  /** As each replica of a program does when it starts. */
  async #putRecurring(schedule) {
    const { name, timing } = schedule;
    const text = eventText({ id: `e${this.#count++}`, key: name, padding: 0 });
    const { nextAtMs, wasRetried } = await this.#mesh.put(LATER_TOPIC, name, text, timing);
    schedule.announcedMs.push(nextAtMs);
    schedule.wasRetried ||= wasRetried;
    return nextAtMs;
  }

  #newEvent() {
    const [id, key] = [`e${this.#count++}`, `k${this.#below(KEYS)}`];
    return { id, text: eventText({ id, key, padding: this.#below(200) }) };
  }

  /** Some times are past, and many are equal. */
  #newDelay() {
    const delayMs = this.#below(DELAY_MS_MAX);
    if (this.#deps.random() < 0.5) return { delayMs };
    return { atMs: Math.floor((this.#deps.now() + delayMs) / 500) * 500 };
  }

  #below(count) {
    return Math.floor(this.#deps.random() * count);
  }
}
