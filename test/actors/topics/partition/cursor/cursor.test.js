import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { assign } from '../../../../../dist/src/actors/topics/partition/cursor/assign.js';
import { Cursor } from '../../../../../dist/src/actors/topics/partition/cursor/cursor.js';
import { findReady } from '../../../../../dist/src/actors/topics/partition/cursor/ready-events.js';
import {
  cursorFormat,
  fromStored,
  toStored,
} from '../../../../../dist/src/actors/topics/partition/cursor/stored.js';
import { property } from '../../property.js';
import { Model } from './model.js';

const LEASE_MS = 100;
const HOLDERS = ['x', 'y', 'z'];
const offsetsOf = (events) => events.map(({ offset }) => offset);

/** Does each thing to a real cursor and to the model, and fails as soon as the two disagree. */
class Pair {
  /** Every lease there has been, so that late and repeated answers can be drawn from it. */
  #leases = [];
  #stored;

  constructor(policy) {
    this.model = new Model(policy);
    this.cursor = new Cursor(policy, { position: 0 });
  }

  get #env() {
    return { nowMs: this.model.nowMs, random: () => 0.5, isAlive: () => true };
  }

  publish(keys) {
    for (const key of keys) this.model.publish(key);
  }

  pull(consumers) {
    const { cursor, model } = this;
    for (const { offset, key } of model.events.slice(cursor.position)) {
      cursor.admit(offset, key, 10, Infinity);
    }
    const { ready } = findReady(cursor.unsettled(), cursor.policy, model.nowMs);
    const { batches, remaining } = assign(ready, consumers);
    const suits = ({ lastAttempts }, event) =>
      lastAttempts === 'any' || model.isLastAttempt(event) === (lastAttempts === 'only');
    const openTo = (consumer) =>
      model.deliverableTo(consumer.holder).filter((event) => suits(consumer, event));

    for (const [index, consumer] of consumers.entries()) {
      const assigned = batches[index].map(({ event }) => model.events[event.offset]);
      assert(assigned.length <= consumer.wants, 'no more than was asked for');
      if (consumers.length === 1) {
        assert.deepEqual(offsetsOf(assigned), offsetsOf(openTo(consumer).slice(0, consumer.wants)));
      }
      for (const event of assigned) {
        assert(openTo(consumer).includes(event), `${event.offset} may go to ${consumer.holder}`);
        const ahead = model.queueOf(event).filter(({ offset }) => offset < event.offset);
        assert(
          ahead.every(({ lease }) => lease?.holder === consumer.holder),
          'in key order',
        );
        this.#lease(event, consumer.holder);
      }
    }
    for (const [index, consumer] of consumers.entries()) {
      const unheld = openTo(consumer).filter((event) =>
        model.queueOf(event).every(({ lease }) => !lease),
      );
      assert(
        batches[index].length === consumer.wants || unheld.length === 0,
        'nobody idles by free work',
      );
      const left = model.deliverableTo(consumer.holder);
      assert.deepEqual(remaining({ holder: consumer.holder, lastAttempts: 'never' }), {
        ready: left.some((event) => !model.isLastAttempt(event)),
        lastAttemptReady: left.some((event) => model.isLastAttempt(event)),
      });
    }
  }

  ack(picks) {
    for (const lease of this.#pick(picks)) {
      assert(this.cursor.ack(lease), 'an ack is taken however late it is');
      this.model.ack(this.model.events[lease[0]]);
    }
  }

  nack(picks, nack) {
    const running = this.#running(picks);
    this.cursor.nack(running, nack, this.#env);
    this.model.fail(
      running.map(([offset]) => this.model.events[offset]),
      nack,
    );
  }

  extend(picks, ms) {
    for (const lease of this.#running(picks)) {
      this.cursor.extend(lease, this.model.nowMs + ms);
      this.model.events[lease[0]].lease.untilMs = this.model.nowMs + ms;
    }
  }

  drop(holder) {
    this.cursor.revoke(this.#env, (grant) => (grant.holder.id === holder ? {} : undefined));
    this.model.fail(
      this.model.events.filter(({ lease }) => lease?.holder === holder),
      {},
    );
  }

  pass(ms) {
    this.model.pass(ms);
  }

  unblock() {
    this.cursor.unblock();
    this.model.unblock();
  }

  rewind() {
    this.cursor.rewind();
  }

  /** The model does not restart, so whatever the stored form loses shows as a difference. */
  restart() {
    const start = this.#stored ? fromStored(cursorFormat.decode(this.#stored)) : { position: 0 };
    this.cursor = new Cursor(this.model.policy, start);
  }

  /** What a partition does at the end of each turn. */
  endTurn() {
    const { cursor, model } = this;
    cursor.advance(this.#env);
    for (const { offset, phase } of cursor.unsettled()) {
      if (phase === 'pendingDeadLetter') cursor.drop(offset, 'deadLettered');
    }
    const snapshot = cursor.takeSnapshot();
    if (snapshot) this.#stored = cursorFormat.encode(toStored(0, snapshot));

    const read = model.unsettled.filter(({ offset }) => offset < cursor.position);
    assert.deepEqual(
      Array.from(cursor.unsettled(), (event) => [
        event.offset,
        event.failures,
        event.grant?.holder.id,
        event.phase === 'blocked',
      ]),
      read.map((event) => [
        event.offset,
        event.failures,
        event.lease?.holder,
        event.outcome === 'blocked',
      ]),
    );
    assert(model.events.slice(cursor.position).every(({ deliveryCount }) => deliveryCount === 0));
    assert.equal(
      cursor.counts.deadLettered,
      model.events.filter(({ outcome }) => outcome === 'dead').length,
    );
    for (const holder of HOLDERS) {
      assert.equal(
        cursor.openFor(holder),
        read.filter(({ lease }) => lease?.holder === holder).length,
      );
    }
  }

  #lease(event, id) {
    const holder = { id, puller: id, account: id, processId: 'processId', isConnection: true };
    const untilMs = this.model.nowMs + LEASE_MS;
    const { deliveryCount } = this.cursor.lease(event.offset, { holder, serial: 1 }, untilMs);
    this.model.send(event, id, untilMs);
    assert.equal(deliveryCount, event.deliveryCount);
    this.#leases.push([event.offset, deliveryCount]);
  }

  /** Each pick counts back from the newest lease. */
  #pick(picks) {
    return [...new Set(picks)].flatMap((back) => this.#leases.slice(-1 - back, -back || undefined));
  }

  #running(picks) {
    return this.#pick(picks).filter(([offset, leased]) => {
      const { lease, deliveryCount } = this.model.events[offset];
      const isRunning = lease !== null && deliveryCount === leased;
      assert.equal(this.cursor.holds([offset, leased]), isRunning);
      return isRunning;
    });
  }
}

const policy = fc.record({
  ordering: fc.constantFrom('key', 'key', 'strict', 'none'),
  maxAttempts: fc.integer({ min: 1, max: 4 }),
  backoffMs: fc.constantFrom(0, 20),
  maxBackoffMs: fc.constant(50),
  onExhausted: fc.constantFrom('deadLetter', 'block'),
});
const holder = fc.constantFrom(...HOLDERS);
const consumer = fc.record({
  holder,
  wants: fc.nat(6),
  lastAttempts: fc.constantFrom('any', 'any', 'never', 'only'),
});
const picks = fc.array(fc.nat(7), { minLength: 1, maxLength: 3 });
const nack = fc.constantFrom(
  {},
  {},
  { delayMs: 70 },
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
    step(3, 'publish', fc.array(fc.constantFrom('a', 'a', 'b', 'c', null), { maxLength: 6 })),
    step(6, 'pull', fc.uniqueArray(consumer, { minLength: 1, selector: (each) => each.holder })),
    step(2, 'ack', picks),
    step(3, 'nack', picks, nack),
    step(1, 'extend', picks, fc.integer({ min: 1, max: 200 })),
    step(1, 'drop', holder),
    step(3, 'pass', fc.constantFrom(10, 20, 50, LEASE_MS)),
    step(1, 'unblock'),
    step(1, 'rewind'),
    step(2, 'restart'),
  ),
  { maxLength: 80, size: 'max' },
);

function run(policy, steps) {
  const pair = new Pair(policy);
  for (const [name, ...args] of steps) {
    pair[name](...args);
    pair.endTurn();
  }
  return pair;
}

property(
  t,
  'a cursor does what the model does, restored from its snapshot at any point',
  [policy, steps],
  run,
  600,
);

property(
  t,
  'after any history, a consumer that acks gets every event that is left',
  [policy, steps],
  (policy, steps) => {
    const pair = run(policy, steps);
    pair.pass(1000);
    pair.endTurn();
    pair.unblock();
    pair.pass(1000);
    for (let left = pair.model.unsettled.length; left > 0; left--) {
      pair.pull([{ holder: 'x', wants: 1, lastAttempts: 'any' }]);
      assert.equal(pair.cursor.openFor('x'), 1);
      pair.ack([0]);
      pair.endTurn();
    }
    assert.equal(pair.cursor.size, 0);
  },
  150,
);

t.test('keys that one consumer took while it was alone are shared with those who join', (t) => {
  const pair = new Pair({ ordering: 'key', maxAttempts: 6, backoffMs: 0, maxBackoffMs: 0 });
  const { model } = pair;
  const heldBy = (holder) => model.events.filter(({ lease }) => lease?.holder === holder);
  const topUp = (holders) =>
    pair.pull(
      holders.map((holder) => ({ holder, wants: 18 - heldBy(holder).length, lastAttempts: 'any' })),
    );
  pair.publish(Array.from({ length: 240 }, (_, index) => `key ${index % 6}`));
  topUp(['x']);
  for (let round = 0; round < 30; round++) {
    for (const [event] of HOLDERS.map(heldBy).filter(({ length }) => length > 0)) {
      pair.cursor.ack([event.offset, event.deliveryCount]);
      model.ack(event);
    }
    topUp(HOLDERS);
  }
  t.strictSame(
    HOLDERS.map((holder) => new Set(heldBy(holder).map(({ key }) => key)).size),
    [2, 2, 2],
  );
  t.end();
});

t.test('back-off doubles up to its cap, with a fifth of jitter either way', (t) => {
  const waits = (random) => {
    const cursor = new Cursor(
      { maxAttempts: 9, backoffMs: 1000, maxBackoffMs: 5000 },
      { position: 0 },
    );
    cursor.admit(0, null, 1, Infinity);
    return Array.from({ length: 5 }, () => {
      const event = cursor.lease(0, { holder: { account: 'x' } }, 1);
      cursor.nack([[0, event.deliveryCount]], {}, { nowMs: 0, random: () => random });
      return event.dueMs;
    });
  };
  t.strictSame(waits(0), [800, 1600, 3200, 4000, 4000]);
  t.strictSame(waits(1), [1200, 2400, 4800, 6000, 6000]);
  t.end();
});

t.test('a lease that ran out while the partition was down uses no attempt', async (t) => {
  const failuresAt = (nowMs) => {
    const cursor = new Cursor({ maxAttempts: 9, backoffMs: 0, maxBackoffMs: 0 }, { position: 0 });
    cursor.admit(0, null, 1, Infinity);
    const event = cursor.lease(0, { holder: { account: 'x' } }, 1000);
    cursor.advance({ nowMs, random: () => 0.5, isAlive: () => true });
    return [event.phase, event.failures];
  };
  t.strictSame([999, 1000, 3000, 3001].map(failuresAt), [
    ['leased', 0],
    ['waiting', 1],
    ['waiting', 1],
    ['waiting', 0],
  ]);
});
