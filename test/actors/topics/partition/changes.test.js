import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { range } from '../../../../dist/src/lib/collections.js';
import { asyncProperty } from '../property.js';
import { connection, Rig } from './rig.js';

const RUNS = Number(process.env.CURSOR_RUNS ?? 25);
const TTL_MS = 300;
/** By the types that they want. All but the first and the last share a scan. */
const FILTERS = {
  abc: [],
  a: [{ exact: { type: 'a' } }],
  b: [{ exact: { type: 'b' } }],
  c: [{ exact: { type: 'c' } }],
  ab: [{ not: { exact: { type: 'c' } } }],
};
const NAMES = Object.keys(FILTERS);
const OPTIONS = { ackTimeoutMs: 500, maxAttempts: 2, backoffMs: 50, onExhausted: 'block' };

/**
 * Several subscriptions of one partition, with what the cursor's model leaves out: expiry, retention,
 * seeks, pauses and changes of policy. It checks only the promises, not each decision.
 */
class World {
  events = [];
  consumers = new Map();

  static async start(capacity, isInBroker) {
    const world = new World();
    world.rig = new Rig({}, { unsettledOffsets: capacity });
    if (isInBroker) await world.rig.useBroker();
    for (const name of NAMES) {
      world.rig.subscribe(name, { ...OPTIONS, filters: FILTERS[name] });
      const progress = { acked: new Set(), leases: [], generation: 0, isOrdered: true };
      world.consumers.set(name, { name, window: 0, known: null, isParked: false, ...progress });
    }
    await world.restart();
    await world.rig.redefine(null);
    return world;
  }

  async publish(pattern, times, crashes) {
    const { nowMs } = this.rig;
    const events = range(times).flatMap((round) =>
      pattern.map(([key, type, expires]) => ({
        type,
        partitionkey: key === 'many' ? `key ${round}` : key,
        ...(expires && { time: new Date(nowMs).toISOString(), emttl: TTL_MS }),
      })),
    );
    await this.#send(
      this.rig.append(events),
      crashes && !this.rig.storage.broker,
      ({ offsets }) => {
        events.forEach((each, at) => {
          this.events[offsets[at]] = {
            ...each,
            expiresAtMs: each.emttl ? nowMs + TTL_MS : Infinity,
          };
        });
      },
    );
  }

  connect(name, window) {
    Object.assign(this.consumers.get(name), { window, isParked: false });
  }

  /** Settles the newest so many leases that it has not acked. */
  async settle(name, count, settlement, crashes) {
    const consumer = this.consumers.get(name);
    const leases = consumer.leases.slice(-count);
    await this.#send(this.rig.settle(leases, settlement, name), crashes, (stale) => {
      if (settlement.kind !== 'ack') return;
      assert.deepEqual(stale, []);
      for (const [offset] of leases) consumer.acked.add(offset);
      consumer.leases = consumer.leases.filter(([offset]) => !consumer.acked.has(offset));
    });
  }

  pass(ms) {
    this.rig.nowMs += ms;
  }

  unblock(name) {
    return this.rig.ask('unblock', name);
  }

  async change(name, options, fields, restarts) {
    if (options.ordering === 'none') this.consumers.get(name).isOrdered = false;
    await this.rig.redefine(options, fields, { subscription: name, restarts });
    if (restarts) this.#unpark();
  }

  seek(name, restarts) {
    const consumer = this.consumers.get(name);
    Object.assign(consumer, { acked: new Set(), leases: [] });
    return this.change(name, {}, { generation: ++consumer.generation }, restarts);
  }

  limitRetention() {
    this.rig.topic = { ...this.rig.topic, retentionMs: 700 };
  }

  async restart() {
    await this.rig.start();
    this.#unpark();
  }

  async rest() {
    const { rig } = this;
    const unparked = () => [...this.consumers.values()].filter((c) => c.window && !c.isParked);
    for (let turns = 0; rig.wantsTurn || unparked().length > 0; turns++) {
      assert(turns < 3000, 'it comes to rest');
      await rig.turn(unparked().map((consumer) => this.#pullOf(consumer)));
    }
  }

  /** Acks all that comes, and checks that every event is accounted for. */
  async drain(name) {
    const consumer = this.consumers.get(name);
    await this.change(name, {}, { pausedFor: null });
    await this.rig.ask('describe', null);
    this.connect(name, 500);
    for (let idle = 0; idle < 3; idle++) {
      this.pass(1000);
      await this.unblock(name);
      await this.rest();
      while (consumer.leases.length > 0) {
        await this.settle(name, Infinity, { kind: 'ack' });
        await this.rest();
      }
    }
    const report = await this.rig.report(name);
    assert.deepEqual([report.unread, report.unsettled, report.unreadable], [0, 0, 0]);
    if (this.rig.topic.retentionMs !== 'default') return;
    const missing = this.events.filter(
      ({ type, emttl }, offset) => name.includes(type) && !emttl && !consumer.acked.has(offset),
    );
    assert(missing.length <= report.deadLettered, `${name} misses ${missing.length} events`);
  }

  #unpark() {
    for (const consumer of this.consumers.values()) consumer.isParked = false;
  }

  async #send([name, body], crashes, onAnswer) {
    await this.rig.turn([[name, body, onAnswer]], { crashes });
    if (crashes) this.#unpark();
  }

  #pullOf(consumer) {
    const { name, window, known } = consumer;
    const pull = { subscription: name, holder: connection(name), max: window, window, known };
    const serial = (consumer.isParked = {});
    const onAnswer = ({ leased, status }) => {
      if (consumer.isParked === serial) Object.assign(consumer, { known: status, isParked: false });
      leased?.offsets.forEach((offset, at) => {
        this.#check(consumer, offset);
        consumer.leases.push([offset, leased.deliveryCounts[at]]);
      });
    };
    return [...this.rig.pull({ ...pull, waitMs: 1e9 }), onAnswer];
  }

  #check({ name, acked, leases, isOrdered }, offset) {
    const { type, partitionkey, expiresAtMs } = this.events[offset];
    assert(name.includes(type), `${name} wants ${offset}`);
    assert(!acked.has(offset), `${name} has not acked ${offset}`);
    assert(expiresAtMs >= this.rig.nowMs, `${offset} has not expired`);
    if (!isOrdered || this.rig.topic.retentionMs !== 'default') return;
    const before = this.events.findLastIndex(
      (other, at) =>
        at < offset &&
        other &&
        other.partitionkey === partitionkey &&
        name.includes(other.type) &&
        !other.emttl,
    );
    const wasSent = before < 0 || acked.has(before) || leases.some(([each]) => each === before);
    assert(wasSent, `${name} gets ${offset} after ${before}`);
  }
}

const name = fc.constantFrom('abc', 'a', ...NAMES);
const rarely = fc.constantFrom(false, false, false, true);
const published = fc.tuple(
  fc.constantFrom('x', 'x', 'y', 'many'),
  fc.constantFrom('a', 'a', 'b', 'c'),
  rarely,
);
const settlement = fc.constantFrom(
  { kind: 'ack' },
  { kind: 'nack' },
  { kind: 'nack', delayMs: 900 },
  { kind: 'nack', release: true, delayMs: 900 },
);
const policy = fc.constantFrom(
  ...['key', 'strict', 'none'].map((ordering) => ({ ordering })),
  ...['block', 'deadLetter'].map((onExhausted) => ({ onExhausted })),
  ...[1, 3].map((maxAttempts) => ({ maxAttempts })),
);
const pause = fc.record({ pausedFor: fc.constantFrom('paused', null) });
const step = (weight, name, ...args) => ({
  weight,
  arbitrary: fc.tuple(fc.constant(name), ...args),
});
const steps = fc.array(
  fc.oneof(
    step(
      10,
      'publish',
      fc.array(published, { minLength: 1, maxLength: 4 }),
      fc.constantFrom(1, 5, 30),
      rarely,
    ),
    step(10, 'connect', name, fc.constantFrom(1, 5, 50)),
    step(20, 'settle', name, fc.constantFrom(1, 3, 50), settlement, rarely),
    step(10, 'pass', fc.constantFrom(10, 100, 500)),
    step(8, 'change', name, policy, fc.constant({}), rarely),
    step(2, 'change', name, fc.constant({}), pause, rarely),
    step(2, 'unblock', name),
    step(2, 'seek', name, rarely),
    step(3, 'restart'),
    step(1, 'limitRetention'),
  ),
  { maxLength: 70, size: 'max' },
);

asyncProperty(
  t,
  'subscriptions keep their promises through expiry, retention, seeks and changes',
  [fc.constantFrom(8, 40, 10_000), rarely, steps],
  async (capacity, isInBroker, steps) => {
    const world = await World.start(capacity, isInBroker);
    for (const [name, ...args] of steps) {
      await world[name](...args);
      await world.rest();
    }
    for (const name of NAMES) await world.drain(name);
  },
  RUNS,
);
