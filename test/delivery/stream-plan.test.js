import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { planStream } from '../../dist/src/delivery/stream-plan.js';
import { sum } from '../../dist/src/lib/collections.js';
import { property } from '../actors/topics/property.js';

/** A connection and its cursors, with messages that travel in order but at any speed. */
class Network {
  #toCursors = [];
  #toConsumer = [];

  constructor(count, limit) {
    this.limit = limit;
    this.cursors = Array.from({ length: count }, () => ({ backlog: 0, open: 0, sent: 0 }));
    this.sources = this.cursors.map((cursor) => ({
      cursor,
      open: 0,
      ready: false,
      lastAttemptReady: false,
      isBackingOff: false,
    }));
    this.#plan();
  }

  get open() {
    return sum(this.cursors, ({ open }) => open);
  }

  publish(index, count) {
    const cursor = this.cursors[index % this.cursors.length];
    cursor.backlog += count;
    this.#serve(cursor);
  }

  ack(index, count) {
    const cursor = this.cursors[index % this.cursors.length];
    cursor.open = Math.max(0, cursor.open - count);
    this.#serve(cursor);
  }

  /** Lets one message arrive in the given direction. */
  carry(isToCursor) {
    (isToCursor ? this.#toCursors : this.#toConsumer).shift()?.();
  }

  settle() {
    for (let rounds = 0; this.#toCursors.length + this.#toConsumer.length > 0; rounds++) {
      assert(rounds < 10_000, 'the messages come to an end');
      this.carry(true);
      this.carry(false);
    }
  }

  #plan() {
    for (const { kind, source, window = 0 } of planStream(this.sources, this.limit)) {
      const { cursor, open, ready } = source;
      if (kind !== 'recall') {
        assert(!source.pending?.window, 'a pull that can deliver is never replaced');
        const pending = (source.pending = { window, isRecalled: false });
        this.#toCursors.push(() => this.#serve(cursor, { source, pending, window, open, ready }));
      } else if (!source.pending.isRecalled) {
        source.pending.isRecalled = true;
        this.#toCursors.push(() => {
          if (cursor.parked) this.#serve(cursor, { ...cursor.parked, window: 0, isDue: true });
        });
      }
    }
  }

  #serve(cursor, pull = cursor.parked) {
    cursor.parked = pull;
    if (!pull) return;
    const count = Math.max(0, Math.min(cursor.backlog, pull.window - cursor.open));
    cursor.backlog -= count;
    cursor.open += count;
    cursor.sent += count;
    assert(this.open <= this.limit, `${this.open} are open`);
    const status = { open: cursor.open, ready: cursor.backlog > 0 };
    if (!count && !pull.isDue && status.open === pull.open && status.ready === pull.ready) return;
    cursor.parked = undefined;
    this.#toConsumer.push(() => {
      const { source, pending } = pull;
      if (source.pending !== pending) return;
      Object.assign(source, status, { pending: undefined });
      if (count > 0) this.sources = [...this.sources.filter((other) => other !== source), source];
      this.#plan();
    });
  }
}

const sources = fc.constantFrom(1, 2, 4, 5, 20);
const limit = fc.constantFrom(1, 2, 3, 10, 100);
const steps = fc.array(
  fc.oneof(
    fc.tuple(fc.constant('publish'), fc.nat(19), fc.constantFrom(1, 3, 150)),
    fc.tuple(fc.constant('ack'), fc.nat(19), fc.constantFrom(1, 2, 100)),
    { weight: 6, arbitrary: fc.tuple(fc.constant('carry'), fc.boolean()) },
  ),
  { maxLength: 300, size: 'max' },
);

function run(sources, limit, steps) {
  const network = new Network(sources, limit);
  for (const [name, ...args] of steps) network[name](...args);
  network.settle();
  return network;
}

property(
  t,
  'the window is never passed, and comes to rest either full or with nothing left',
  [sources, limit, steps],
  (...args) => {
    const { open, limit, cursors } = run(...args);
    assert(open === limit || cursors.every(({ backlog }) => backlog === 0), `${open} are open`);
  },
);

property(
  t,
  'no source starves behind others that never run dry',
  [sources, limit, steps],
  (...args) => {
    const network = run(...args);
    const { cursors } = network;
    for (const index of cursors.keys()) network.publish(index, 1e6);
    const before = cursors.map(({ sent }) => sent);
    for (let round = 0; round < 3 * cursors.length; round++) {
      for (const index of cursors.keys()) network.ack(index, Infinity);
      network.settle();
    }
    assert(cursors.every(({ sent }, index) => sent > before[index]));
  },
  100,
);

t.test('a last attempt is pulled only once nothing else is open or can arrive', (t) => {
  const source = (fields) => ({
    open: 0,
    ready: false,
    lastAttemptReady: false,
    pending: { window: 0 },
    ...fields,
  });
  const plan = (other) =>
    planStream([source({ lastAttemptReady: true }), source(other)], 10).map(({ kind }) => kind);
  t.strictSame(plan({ open: 1, ready: true }), []);
  t.strictSame(plan({ pending: { window: 5 } }), ['recall']);
  t.strictSame(plan({ ready: true }), ['pullAlone']);
  t.end();
});
