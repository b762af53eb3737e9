import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { groupBy, range } from '../../../../../dist/src/lib/collections.js';
import { asyncProperty } from '../../property.js';
import { Rig } from '../rig.js';

const HOUR_MS = 3_600_000;
const SMALL = { unsettledOffsets: 40 };
const LEASES_LAST = { ackTimeoutMs: 1000 * HOUR_MS, backoffMs: 0, maxAttempts: 1000 };
const RUNS = Number(process.env.FLOW_RUNS ?? 40);

/** A partition, with a record of what it was given and has delivered. */
class Run {
  events = [];
  /** By offset. */
  open = new Map();
  acked = new Set();
  /** `{offset, atMs}` of each delivery. */
  sent = [];

  static async start(options, limits = SMALL) {
    return Object.assign(new Run(), {
      rig: await new Rig({ ...LEASES_LAST, ...options }, limits).start(),
    });
  }

  async publish(events) {
    this.events.push(...events);
    await this.rig.ask(...this.rig.append(events));
  }

  /** Resolves to the events. A consumer asks again as long as it is told that there is more. */
  async take(max) {
    const { rig } = this;
    const taken = [];
    for (let isReady = true; isReady && taken.length < max;) {
      const { leased } = await rig.ask(...rig.pull({ max: max - taken.length }));
      for (const [at, offset] of leased?.offsets.entries() ?? []) {
        assert(!this.open.has(offset) && !this.acked.has(offset), `${offset} is sent once`);
        this.open.set(offset, [offset, leased.deliveryCounts[at]]);
        this.sent.push({ offset, atMs: rig.nowMs });
        taken.push(this.events[offset]);
      }
      isReady = (await rig.ask(...rig.pull({ max: 0 }))).status.ready;
    }
    return taken;
  }

  async settle(offsets = [...this.open.keys()], settlement = { kind: 'ack' }) {
    const leases = offsets.map((offset) => this.open.get(offset));
    await this.rig.ask(...this.rig.settle(leases, settlement));
    for (const offset of offsets) {
      this.open.delete(offset);
      if (settlement.kind === 'ack') this.acked.add(offset);
    }
  }

  async drain(stepMs) {
    for (let rounds = 0; this.acked.size < this.events.length; rounds++) {
      assert(rounds < 3 * this.events.length + 10, 'all is delivered in the end');
      this.rig.nowMs += stepMs;
      await this.take(50);
      this.checkKeyOrder();
      await this.settle();
    }
  }

  checkKeyOrder() {
    for (const offset of this.open.keys()) {
      const key = this.events[offset].partitionkey;
      const isBehind = (other, at) =>
        at < offset && other.partitionkey === key && !this.acked.has(at) && !this.open.has(at);
      assert(key === undefined || !this.events.some(isBehind), `${offset} keeps its key's order`);
    }
  }
}

const ofTenant = (tenant, count, fieldsOf = (at) => ({ partitionkey: `${tenant} ${at}` })) =>
  range(count).map((at) => ({ tenant, ...fieldsOf(at) }));
const tenantsOf = (events) =>
  events
    .map(({ tenant }) => tenant)
    .sort()
    .join('');

t.test('behind an import that does not fit into memory, the other tenants are next', async (t) => {
  const run = await Run.start({ fairBy: 'tenant' }, { unsettledOffsets: 100 });
  await run.publish([...ofTenant('a', 2000), ...ofTenant('b', 300), ...ofTenant('c', 2)]);
  t.equal(tenantsOf(await run.take(6)), 'aabbcc');
  await run.rig.start({ isNewOwner: true });
  await run.publish(ofTenant('d', 1));
  t.equal(tenantsOf(await run.take(5)), 'aabbd');
  for (let round = 0; round < 50; round++) assert.equal(tenantsOf(await run.take(4)), 'aabb');
  await run.drain(1);
  t.strictSame(await run.rig.storage.log.read('spill/s/partition/default/t/0', 0, Infinity), []);
});

t.test('and so they are if a limit counts each event of the import by itself', async (t) => {
  const run = await Run.start({
    fairBy: 'tenant',
    concurrencyLimit: { max: 1, by: 'partitionkey' },
  });
  await run.publish([...ofTenant('a', 1000), ...ofTenant('b', 50), ...ofTenant('c', 1)]);
  t.equal(tenantsOf(await run.take(5)), 'aabbc');
  await run.rig.start();
  await run.drain(1);
});

t.test('a change of one limit leaves the other as it was', async (t) => {
  const rateLimit = { perSecond: 1 / 3600, burst: 3 };
  const run = await Run.start({ rateLimit, concurrencyLimit: { max: 2 } });
  await run.publish(ofTenant('a', 10));
  t.equal((await run.take(10)).length, 2);
  await run.rig.redefine({ concurrencyLimit: { max: 5 } });
  t.equal((await run.take(10)).length, 1);
  await run.rig.redefine({ rateLimit: { ...rateLimit, burst: 9 } });
  t.equal((await run.take(10)).length, 2);
});

t.test('tenants with one key each take turns within a batch', async (t) => {
  const run = await Run.start({ fairBy: 'tenant' }, {});
  const of = (tenant) => ofTenant(tenant, 100, () => ({ partitionkey: tenant }));
  await run.publish([...of('a'), ...of('b')]);
  t.equal(tenantsOf(await run.take(6)), 'aaabbb');
});

t.test("an event waits for its key's earlier one, which may be another tenant's", async (t) => {
  const run = await Run.start({ fairBy: 'tenant' });
  await run.publish([...ofTenant('a', 500), { tenant: 'b', partitionkey: 'a 400' }]);
  t.equal(tenantsOf(await run.take(4)), 'aaaa');
  await run.drain(1);
});

t.test('fairBy reaches a backlog that was read before it was set, as do new filters', async (t) => {
  const run = await Run.start({ fairBy: 'subject' });
  await run.publish([...ofTenant('a', 300), ...ofTenant('b', 2), ...ofTenant('c', 50)]);
  t.equal(tenantsOf(await run.take(1)), 'a');
  await run.rig.redefine({ fairBy: 'tenant' });
  t.equal(tenantsOf(await run.take(6)), 'aabbcc');
  const filters = [{ exact: { tenant: 'c' } }];
  await run.rig.redefine({ filters }, { filtersChangedAtMs: 1 }, { restarts: true });
  t.equal(tenantsOf(await run.take(1000)), 'c'.repeat(48));
});

t.test('a value that is at its limit holds up no other, and uses no attempt', async (t) => {
  const run = await Run.start({ concurrencyLimit: { max: 2, by: 'tenant' } });
  await run.publish([...ofTenant('a', 1000), ...ofTenant('b', 3)]);
  t.equal(tenantsOf(await run.take(100)), 'aabb');
  t.has(await run.rig.report(), { inFlight: 4, waitingForLimit: 999 });
  await run.settle([0]);
  t.equal(tenantsOf(await run.take(100)), 'a');
  t.ok([...run.open.values()].every(([, deliveryCount]) => deliveryCount === 1));
});

t.test('more values than fit into memory wait for their rate, until it is raised', async (t) => {
  const run = await Run.start({ rateLimit: { perSecond: 1 / 3600, by: 'tenant' } });
  await run.publish(range(300).flatMap((tenant) => ofTenant(`${tenant} `, 3)));
  /** How many tenants get an event within two seconds, and how many events that is. */
  async function served() {
    const taken = [];
    for (let step = 0; step < 20; step++, run.rig.nowMs += 100)
      taken.push(...(await run.take(1000)));
    await run.settle();
    return [new Set(taken.map(({ tenant }) => tenant)).size, taken.length];
  }
  t.strictSame(await served(), [300, 300]);
  await run.rig.start({ isNewOwner: true });
  t.strictSame(await served(), [0, 0]);
  t.has(await run.rig.report(), { unsettled: 600, waitingForLimit: 600 });
  run.rig.nowMs += HOUR_MS;
  t.strictSame(await served(), [300, 300]);
  await run.rig.redefine({ rateLimit: { perSecond: 1, by: 'tenant' } }, {}, { restarts: true });
  t.strictSame(await served(), [300, 300]);
});

t.test(
  'a retention limit takes events that wait for their turn, and they are counted',
  async (t) => {
    const run = await Run.start({ fairBy: 'tenant', rateLimit: { perSecond: 1 } });
    await run.publish(ofTenant('a', 500));
    await run.take(1);
    await run.settle();
    run.rig.topic = { ...run.rig.topic, retentionMs: 1000 };
    run.rig.nowMs += 2000;
    await run.publish(ofTenant('a', 1, () => ({ subject: 'new' })));
    t.strictSame(await run.take(10), [{ tenant: 'a', subject: 'new' }]);
    t.has(await run.rig.report(), { lostToRetention: 499, unsettled: 1, deadLettered: 0 });
  },
);

const by = fc.constantFrom(undefined, 'tenant', 'region', 'partitionkey');
const maybe = (arbitrary) => fc.option(arbitrary, { freq: 3 });
const options = fc.record({
  fairBy: fc.constantFrom(null, 'tenant'),
  rateLimit: maybe(
    fc.record({ perSecond: fc.constantFrom(0.5, 10), burst: fc.nat(3).map((n) => n + 1), by }),
  ),
  concurrencyLimit: maybe(fc.record({ max: fc.constantFrom(1, 3), by })),
});
const burstOfEvents = fc.record({
  count: fc.constantFrom(1, 5, 60),
  tenant: fc.constantFrom('a', 'b', 'c'),
  keys: fc.constantFrom(0, 1, 7, 100),
});
const step = fc.oneof(
  fc.tuple(fc.constant('publish'), burstOfEvents),
  { weight: 3, arbitrary: fc.tuple(fc.constant('take'), fc.constantFrom(1, 4, 50)) },
  fc.tuple(fc.constantFrom('ack', 'nack'), fc.nat(3)),
  fc.tuple(fc.constant('wait'), fc.constantFrom(1, 60, 150, 2500)),
  fc.tuple(fc.constantFrom('crash', 'handOff', 'loseAnswer')),
);

function checkLimits(run, { rateLimit, concurrencyLimit }) {
  const valueOf = (limit) => (offset) => run.events[offset][limit.by];
  if (concurrencyLimit) {
    for (const own of groupBy(run.open.keys(), valueOf(concurrencyLimit)).values())
      assert(own.length <= concurrencyLimit.max, 'the concurrency limit holds');
  }
  if (!rateLimit) return;
  for (const own of groupBy(run.sent, ({ offset }) => valueOf(rateLimit)(offset)).values()) {
    own.forEach(({ atMs }, first) => {
      const allowed = rateLimit.burst + ((own.at(-1).atMs - atMs) * rateLimit.perSecond) / 1000;
      assert(own.length - first <= allowed, 'the rate limit holds');
    });
  }
}

asyncProperty(
  t,
  'across crashes and lost answers, limits and key order hold and all is delivered',
  [options, fc.array(step, { minLength: 20, maxLength: 50 })],
  async (given, steps) => {
    const run = await Run.start(given);
    const { rig } = run;
    let losses = 0;
    rig.losesAnswer = () => losses > 0 && losses-- > 0;
    const actions = {
      publish: ({ count, tenant, keys }) =>
        run.publish(
          ofTenant(tenant, count, (at) => ({
            region: `r${at % 2}`,
            ...(keys > 0 && { partitionkey: `k${at % keys}` }),
          })),
        ),
      take: (max) => run.take(max),
      ack: (count) => run.settle([...run.open.keys()].slice(0, 1 + count * count)),
      nack: () => run.settle(undefined, { kind: 'nack' }),
      wait: (ms) => (rig.nowMs += ms),
      crash: () => rig.turn([rig.pull({})], { crashes: true }),
      handOff: () => rig.start({ isNewOwner: true }),
      loseAnswer: () => (losses += 1),
    };
    for (const [name, argument] of steps) {
      await actions[name](argument);
      run.checkKeyOrder();
      checkLimits(run, given);
    }
    await run.drain(10_000);
    assert.equal((await rig.report()).unsettled, 0);
  },
  RUNS,
);
