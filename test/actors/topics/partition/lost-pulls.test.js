import t from 'tap';
import { ActorState } from '../../../../dist/src/actors/runtime/actor-state.js';
import { Dispatcher } from '../../../../dist/src/actors/topics/partition/dispatcher.js';

const ENV = { nowMs: 0, random: () => 0.5, isAlive: () => true };
const SUBSCRIPTION = { incarnation: 's', generation: 1, options: { filters: [], ordering: 'key' } };

const connection = (id, puller = id) => ({ id, puller, account: puller, isConnection: true });
const response = (id) => ({ id, puller: 'poller', account: 'poll', isConnection: false });

/** Gives each grant a lease of its own, and returns the serials of those that outlast the pull. */
function keptAfter(grants, pull) {
  const context = { state: new ActorState([]), park: () => ({}) };
  const dispatcher = new Dispatcher(SUBSCRIPTION, { context, startOf: () => 0 });
  const { cursor } = dispatcher;
  for (const [offset, grant] of grants.entries()) {
    cursor.admit(offset, null, 1, Infinity);
    cursor.lease(offset, grant, Infinity);
  }
  dispatcher.pull({ ...pull, waitMs: 0 }, ENV);
  return grants.filter((_, offset) => cursor.holds([offset, 1])).map(({ serial }) => serial);
}

t.test('a pull undoes the leases whose answers were lost, and no earlier ones', async (t) => {
  const holder = connection('a');
  const grants = [3, 4].map((serial) => ({ holder, serial }));
  t.strictSame(keptAfter(grants, { holder, serial: 5, lostAfter: 3 }), [3]);
  t.strictSame(keptAfter(grants, { holder, serial: 5, lostAfter: null }), [3, 4]);
  t.strictSame(keptAfter(grants, { holder: connection('b'), serial: 5, lostAfter: 0 }), [3, 4]);
});

t.test('a pull that was overtaken leaves the later ones their leases', async (t) => {
  for (const holderOf of [() => connection('a'), response]) {
    const grants = [3, 4, 6].map((serial) => ({ holder: holderOf(serial), serial }));
    t.strictSame(keptAfter(grants, { holder: holderOf(0), serial: 5, lostAfter: 3 }), [3, 6]);
  }
});

t.test('a feed undoes all the leases of an earlier feed of its name', async (t) => {
  const grants = [1, 9].map((serial) => ({ holder: connection('old', 'webhook'), serial }));
  const first = { holder: connection('new', 'webhook'), serial: 1, lostAfter: 0 };
  t.strictSame(keptAfter(grants, first), []);
});

t.test('a lease that runs out around a change of owner uses no attempt', async (t) => {
  /** A lease until `dueMs` from epoch 1, as found by an actor of `epoch` that starts at 3,000. */
  async function attemptsUsed({ epoch, dueMs }) {
    const state = new ActorState([]);
    const options = { ...SUBSCRIPTION.options, maxAttempts: 9, backoffMs: 0, maxBackoffMs: 0 };
    const start = (epoch) => {
      const context = { state, fence: { epoch }, clock: { now: () => 3000 } };
      const log = { extent: { endOffset: 1 } };
      return new Dispatcher({ ...SUBSCRIPTION, options }, { context, log, startOf: () => 0 });
    };
    const first = start(1);
    first.cursor.admit(0, null, 1, Infinity);
    first.cursor.lease(0, { holder: connection('a'), serial: 1 }, dueMs);
    await first.serve(0);

    const { cursor } = start(epoch);
    cursor.advance({ ...ENV, nowMs: Math.max(3000, dueMs) });
    const [event] = cursor.unsettled();
    const inherited = event.failures;
    cursor.lease(0, { holder: connection('a'), serial: 2 }, 4000);
    cursor.advance({ ...ENV, nowMs: 4000 });
    return { inherited, own: event.failures - inherited };
  }
  t.strictSame(await attemptsUsed({ epoch: 2, dueMs: 2000 }), { inherited: 0, own: 1 });
  t.strictSame(await attemptsUsed({ epoch: 2, dueMs: 5000 }), { inherited: 0, own: 1 });
  t.strictSame(await attemptsUsed({ epoch: 2, dueMs: 5001 }), { inherited: 1, own: 1 });
  t.strictSame(await attemptsUsed({ epoch: 1, dueMs: 2000 }), { inherited: 1, own: 1 }, 'woken');
});
