import { setImmediate } from 'node:timers/promises';
import t from 'tap';
import { Shard } from '../../../dist/src/actors/runtime/shard.js';
import { Semaphore } from '../../../dist/src/lib/concurrency.js';
import { memoryStorage } from '../../simulation/world/memory-storage.js';
import { NO_METER } from '../../support/meter.js';

const MINUTE_MS = 60_000;
const ignore = () => {};

/** One shard on a clock in the test's hands. Its actors ring at the minute that is their id. */
function alarms() {
  const originMs = 1.8e12;
  const timers = new Set();
  const world = { nowMs: originMs, wallLeadMs: 0, starts: [], rang: [] };
  const clock = {
    now: () => world.nowMs,
    uptimeMs: () => world.nowMs,
    wallMs: () => world.nowMs + world.wallLeadMs,
    randomId: () => 'id',
    after(delayMs, callback) {
      const timer = { atMs: world.nowMs + delayMs, callback };
      timers.add(timer);
      return () => timers.delete(timer);
    },
  };
  const kind = {
    name: 'alarm',
    keepsState: true,
    start({ id }) {
      world.starts.push(id);
      let wakeAtMs = originMs + id * MINUTE_MS;
      const endTurn = () => {
        if (world.nowMs >= wakeAtMs) {
          world.rang.push(`${id} at ${(world.nowMs - originMs) / MINUTE_MS}`);
          wakeAtMs = Infinity;
        }
        return { wakeAtMs };
      };
      return { handlers: { set: ignore }, endTurn };
    },
  };
  const options = {
    deps: { clock, storage: memoryStorage(), meter: NO_METER, logger: console },
    kinds: [{ ...kind, passivateAfterMs: 1000 }],
    askTimeoutMs: 1000,
    waking: new Semaphore(1),
    scheduler: { admit: async () => {} },
    idleActors: new Set(),
  };
  let epoch = 1;
  let shard = new Shard(0, epoch, options);
  return Object.assign(world, {
    set: (minute) => shard.receive(`alarm/test/${minute}`, 'set', null),
    async handOff() {
      await shard.close();
      shard = new Shard(0, ++epoch, options);
      world.starts = [];
    },
    async runTo(minute) {
      for (; world.nowMs <= originMs + minute * MINUTE_MS; world.nowMs += MINUTE_MS / 2) {
        await setImmediate();
        for (const timer of [...timers])
          if (timer.atMs <= world.nowMs && timers.delete(timer)) timer.callback();
        await setImmediate();
      }
    },
  });
}

t.test('a new owner starts only the actors that are due soon', async (t) => {
  const world = alarms();
  await Promise.all([5, 60].map(world.set));
  await world.runTo(1);
  await world.handOff();
  await world.runTo(3);
  t.strictSame(world.starts, ['5']);
  await world.runTo(60);
  t.strictSame(world.rang, ['5 at 5', '60 at 60']);
});

t.test('no wake is late after the clock is set back, however far ahead it is', async (t) => {
  const world = alarms();
  await Promise.all([5, 60, 1000].map(world.set));
  await world.runTo(1);
  world.wallLeadMs = -120 * MINUTE_MS;
  world.starts = [];
  await world.runTo(1000);
  t.strictSame(world.rang, ['5 at 5', '60 at 60', '1000 at 1000']);
  t.strictSame(world.starts, ['60', '1000', '5', '60', '1000'], 'each far one is renewed once');
});
