import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { asyncProperty } from '../../property.js';
import { connection, Rig } from '../rig.js';
import { Model } from './model.js';

const LEASE_MS = 100;
const HOLDERS = ['x', 'y', 'z'];
/** The first can be indexed, and the second cannot. */
const FILTERS = [[{ exact: { subject: 'wanted' } }], [{ not: { exact: { subject: 'other' } } }]];
const RUNS = Number(process.env.CURSOR_RUNS ?? 160);

/**
 * Does each thing to a real partition and to the model, and fails as soon as the two disagree. Its
 * consumers keep a pull parked, so a turn that the partition fails to ask for shows as idling.
 */
class Pair {
  /** Every lease there has been, so that late and repeated answers can be drawn from it. */
  #leases = [];
  #consumers = new Map();
  /** All that have ever connected. */
  #holders = new Set();
  #isFiltered;

  /** With so little capacity, most events are stepped over or spilled. */
  static async start({ capacity = 10_000, filters = [], ...policy }) {
    const pair = new Pair();
    pair.model = new Model(policy);
    pair.rig = new Rig(
      { ...policy, filters, ackTimeoutMs: LEASE_MS },
      { unsettledOffsets: capacity },
    );
    pair.#isFiltered = filters.length > 0;
    await pair.rig.start();
    return pair;
  }

  async publish(events, crashes) {
    const attributes = events.map(([key, subject]) => ({
      subject,
      ...(key && { partitionkey: key }),
    }));
    await this.#send(this.rig.append(attributes), crashes, () => {
      for (const [key, subject] of events)
        this.model.publish(key, !this.#isFiltered || subject === 'wanted');
    });
  }

  /** A window of 0 only watches. */
  connect(holder, window, lastAttempts) {
    this.#holders.add(holder);
    this.#consumers.set(holder, { holder, window, lastAttempts, known: null, isParked: false });
  }

  async ack(picks, crashes) {
    const leases = this.#pick(picks);
    await this.#send(this.rig.settle(leases, { kind: 'ack' }), crashes, (stale) => {
      assert.deepEqual(stale, [], 'an ack is taken however late it is');
      for (const [offset] of leases) this.model.ack(this.model.events[offset]);
    });
  }

  nack(picks, nack, crashes) {
    return this.#settleRunning(picks, { kind: 'nack', ...nack }, crashes, (events) =>
      this.model.fail(events, nack),
    );
  }

  extend(picks, ackTimeoutMs) {
    return this.#settleRunning(picks, { kind: 'extend', ackTimeoutMs }, false, (events) => {
      for (const { lease } of events) lease.untilMs = this.model.nowMs + ackTimeoutMs;
    });
  }

  async drop(holder) {
    this.#consumers.delete(holder);
    const disconnect = { subscription: 's', puller: holder, blameThrough: Infinity };
    await this.#send(['disconnect', disconnect], false, () =>
      this.model.fail(this.heldBy(holder), {}),
    );
  }

  pass(ms) {
    this.model.pass(ms);
    this.rig.nowMs += ms;
  }

  unblock() {
    return this.#send(['unblock', 's'], false, () => this.model.unblock());
  }

  /** The model does not restart, so whatever the stored form loses shows as a difference. */
  async restart() {
    await this.rig.start();
    for (const consumer of this.#consumers.values()) consumer.isParked = false;
  }

  heldBy(holder) {
    return this.model.events.filter(({ lease }) => lease?.holder === holder);
  }

  /** Lets the partition and the consumers do all that they will, and compares the outcome. */
  async compare() {
    const { rig, model } = this;
    const unparked = () => [...this.#consumers.values()].filter(({ isParked }) => !isParked);
    for (let turns = 0; rig.wantsTurn || unparked().length > 0; turns++) {
      assert(turns < 500, 'it comes to rest');
      await rig.turn(unparked().map((consumer) => this.#pullOf(consumer)));
    }
    for (const consumer of this.#consumers.values()) {
      const { holder, window, known } = consumer;
      const open = this.heldBy(holder).length;
      assert.equal(known.open, open);
      const deliverable = model.deliverableTo(consumer);
      // A busy key gets no more if it would fill the window, or is draining to go to another.
      const mayGoOn = this.#holders.size === 1 && open < window - Math.floor(window / 16);
      const due = deliverable.filter(
        (event) => mayGoOn || model.queueOf(event).every(({ lease }) => !lease),
      );
      // A real consumer would come for last attempts, so the cursor need not read past them.
      const others = model.deliverableTo({ holder, lastAttempts: 'only' });
      const isExcused = consumer.lastAttempts === 'never' && others.length > 0;
      if (open < window && !isExcused) assert.deepEqual(due, [], `${holder} does not idle`);
    }
  }

  async compareReport() {
    const { model } = this;
    const report = await this.rig.report();
    const count = (outcome) => model.events.filter((event) => event.outcome === outcome).length;
    const read = model.events.length - report.unread;
    const unsettled = model.unsettled.filter(({ offset }) => offset < read);
    assert.deepEqual(
      [
        report.unsettled,
        report.inFlight,
        report.blockedCount,
        report.deadLettered,
        report.unreadable,
      ],
      [
        unsettled.length,
        unsettled.filter(({ lease }) => lease).length,
        count('blocked'),
        count('dead'),
        0,
      ],
    );
    assert.deepEqual(
      report.blocked.map(({ lease: [offset] }) => offset),
      unsettled.filter(({ outcome }) => outcome === 'blocked').map(({ offset }) => offset),
    );
    assert(report.settledBefore <= (unsettled[0]?.offset ?? read));
  }

  async #send([name, body], crashes, onAnswer) {
    await this.rig.turn([[name, body, onAnswer]], { crashes });
    if (crashes) await this.restart();
  }

  #settleRunning(picks, settlement, crashes, apply) {
    const leases = this.#pick(picks);
    const eventOf = ([offset]) => this.model.events[offset];
    const running = leases.filter(
      (each) => eventOf(each).lease && eventOf(each).deliveryCount === each[1],
    );
    return this.#send(this.rig.settle(leases, settlement), crashes, (stale) => {
      assert.deepEqual(
        leases.filter((_, index) => !stale.includes(index)),
        running,
      );
      apply(running.map(eventOf));
    });
  }

  #pullOf(consumer) {
    const { holder, window, lastAttempts, known } = consumer;
    const pull = {
      holder: connection(holder),
      max: window,
      window,
      lastAttempts,
      known,
      waitMs: 1e9,
    };
    consumer.isParked = true;
    const onAnswer = ({ leased, status }) => {
      Object.assign(consumer, { known: status, isParked: false });
      leased?.offsets.forEach((offset, at) =>
        this.#receive(consumer, this.model.events[offset], leased, at),
      );
    };
    return [...this.rig.pull(pull), onAnswer];
  }

  #receive(consumer, event, leased, at) {
    const { model } = this;
    const { holder, window } = consumer;
    assert(model.deliverableTo(consumer).includes(event), `${event.offset} may go to ${holder}`);
    const ahead = model.queueOf(event).filter(({ offset }) => offset < event.offset);
    assert(
      ahead.every(({ lease }) => lease?.holder === holder),
      'in key order',
    );
    model.send(event, holder, model.nowMs + LEASE_MS);
    assert(this.heldBy(holder).length <= window, 'within its window');
    assert.deepEqual(
      [leased.deliveryCounts[at], leased.attempts[at]],
      [event.deliveryCount, event.failures + 1],
    );
    this.#leases.push([event.offset, event.deliveryCount]);
  }

  /** Each pick counts back from the newest lease. */
  #pick(picks) {
    return [...new Set(picks)].flatMap((back) => this.#leases.slice(-1 - back, -back || undefined));
  }
}

const settings = fc.record({
  capacity: fc.constantFrom(3, 8, 40, 10_000),
  filters: fc.constantFrom([], [], ...FILTERS),
  ordering: fc.constantFrom('key', 'key', 'strict', 'none'),
  maxAttempts: fc.integer({ min: 1, max: 4 }),
  backoffMs: fc.constantFrom(0, 20),
  maxBackoffMs: fc.constant(50),
  onExhausted: fc.constantFrom('deadLetter', 'block'),
});
const holder = fc.constantFrom(...HOLDERS);
const picks = fc.array(fc.nat(9), { minLength: 1, maxLength: 4 });
const crashes = fc.constantFrom(false, false, false, false, true);
const published = fc.tuple(
  fc.constantFrom('a', 'a', 'a', 'b', 'b', 'c', 'd', 'e', null),
  fc.constantFrom('wanted', 'wanted', 'wanted', 'other'),
);
const nack = fc.constantFrom(
  {},
  {},
  { delayMs: 70 },
  { delayMs: 900 },
  { release: true },
  { release: true, delayMs: 30 },
  { deadLetter: true },
);
const step = (weight, name, ...args) => ({
  weight,
  arbitrary: fc.tuple(fc.constant(name), ...args),
});
const steps = fc.array(
  fc.oneof(
    step(3, 'publish', fc.array(published, { minLength: 1, maxLength: 12 }), crashes),
    step(2, 'connect', holder, fc.nat(8), fc.constantFrom('any', 'any', 'any', 'never')),
    step(4, 'ack', picks, crashes),
    step(4, 'nack', picks, nack, crashes),
    step(1, 'extend', picks, fc.integer({ min: 1, max: 200 })),
    step(1, 'drop', holder),
    step(3, 'pass', fc.constantFrom(10, 20, 50, LEASE_MS)),
    step(1, 'unblock'),
    step(1, 'restart'),
    step(1, 'compareReport'),
  ),
  { maxLength: 80, size: 'max' },
);

asyncProperty(
  t,
  'a partition does what the model does, through crashes and reloads, and ends with nothing left',
  [settings, steps],
  async (settings, steps) => {
    const pair = await Pair.start(settings);
    const play = async (...steps) => {
      for (const [name, ...args] of steps) {
        await pair[name](...args);
        await pair.compare();
      }
    };
    await play(...steps, ...HOLDERS.map((each) => ['drop', each]), ['unblock'], ['pass', 1000]);
    await play(['connect', 'x', 1, 'any']);
    while (pair.heldBy('x').length > 0) await play(['ack', [0]]);
    assert.deepEqual(pair.model.unsettled, []);
    await pair.compareReport();
    const { entries } = await pair.rig.storage.state.claim({
      actor: 'partition/default/t/0',
      epoch: 9,
    });
    assert.deepEqual(
      entries.map(([key]) => key).filter((key) => /^spill|^cursor\/s\//.test(key)),
      [],
    );
  },
  RUNS,
);

t.test(
  'keys that one consumer took while it was alone are shared with those who join',
  async (t) => {
    const pair = await Pair.start({
      ordering: 'key',
      maxAttempts: 6,
      backoffMs: 0,
      maxBackoffMs: 0,
    });
    await pair.publish(Array.from({ length: 240 }, (_, index) => [`key ${index % 6}`]));
    pair.connect('x', 18, 'any');
    await pair.compare();
    for (const holder of HOLDERS) pair.connect(holder, 18, 'any');
    for (let round = 0; round < 30; round++) {
      await pair.compare();
      const oldest = HOLDERS.flatMap((holder) => pair.heldBy(holder).slice(0, 1));
      const leases = oldest.map(({ offset, deliveryCount }) => [offset, deliveryCount]);
      for (const event of oldest) pair.model.ack(event);
      await pair.rig.turn([pair.rig.settle(leases, { kind: 'ack' })]);
    }
    await pair.compare();
    t.strictSame(
      HOLDERS.map((holder) => new Set(pair.heldBy(holder).map(({ key }) => key)).size),
      [2, 2, 2],
    );
  },
);
