import {
  AWKWARD_NAMES,
  change,
  claimState,
  digest,
  FENCED,
  freshFence,
  freshName,
  largeValue,
} from './support.js';

/** Shard 0 is for tests that do not look at the wake index. */
let lastShard = 0;

async function allWakes(state, shard, pageSize = 100) {
  const pages = [];
  for (;;) {
    const page = await state.wakes(shard, pageSize, pages.at(-1)?.at(-1));
    if (page.length === 0) return pages;
    pages.push(page);
  }
}

/** An entry may be early or left over, since that costs only a needless wake. */
async function wakesBy(state, { shard, actor }, atMs) {
  const wakes = (await allWakes(state, shard)).flat();
  return wakes.some((wake) => wake.actor === actor && wake.atMs <= atMs);
}

/** What every StateStore must do. `await open(t)` gives `{storage, reopen}`. */
export function stateStoreContract(t, open) {
  t.test('an actor starts with nothing, and a claim returns what was written', async (t) => {
    const { storage } = await open(t);
    const fence = freshFence();
    t.strictSame(await storage.state.claim(fence), { entries: [], wakeAtMs: Infinity });
    await storage.state.write(fence, change({ a: '1', b: '2', c: '3', empty: '' }));
    await storage.state.write(fence, change({ a: '4' }, { deletes: ['b', 'never written'] }));
    const expected = { a: '4', c: '3', empty: '' };
    t.strictSame(await claimState(storage, fence), expected, 'under the same epoch');
    t.strictSame(await claimState(storage, { ...fence, epoch: 7 }), expected, 'and a later one');
  });

  t.test('many writes leave the last value of each key', async (t) => {
    const { storage } = await open(t);
    const fence = freshFence();
    await storage.state.claim(fence);
    await storage.state.write(fence, change({ first: 'kept', second: 'deleted' }));
    await storage.state.write(fence, change({}, { deletes: ['second'] }));
    for (let count = 1; count <= 300; count++) {
      await storage.state.write(fence, change({ [count % 2]: String(count) }));
    }
    const state = await claimState(storage, { ...fence, epoch: 2 });
    t.strictSame(state, { 0: '300', 1: '299', first: 'kept' });
  });

  t.test('only the epoch of the last claim may write', async (t) => {
    const { storage } = await open(t);
    const { state } = storage;
    const old = freshFence();
    await t.rejects(state.write(old, change({ by: 'nobody' })), FENCED, 'before any claim');
    await state.claim(old);
    await state.write(old, change({ by: 'old' }));

    const current = { ...old, epoch: 2 };
    await state.claim(current);
    await t.rejects(state.write(old, change({ by: 'deposed' })), FENCED, 'a write');
    await t.rejects(state.claim(old), FENCED, 'a claim');
    await t.rejects(state.write(old, change({ by: 'deposed' })), FENCED, 'a second write');
    await t.rejects(state.forget(old), FENCED, 'forgetting');
    await t.rejects(state.write({ ...old, epoch: 3 }, change({ by: 'early' })), FENCED);
    await state.write(current, change({ also: 'current' }));
    t.strictSame(await claimState(storage, current), { also: 'current', by: 'old' });
  });

  t.test('a write that races a claim is either seen by it or not confirmed', async (t) => {
    const { storage } = await open(t);
    for (const isClaimFirst of [true, false, true, false]) {
      const old = freshFence();
      await storage.state.claim(old);
      const claim = () => claimState(storage, { ...old, epoch: 2 });
      const claiming = isClaimFirst ? claim() : undefined;
      const writing = storage.state.write(old, change({ by: 'old' }));
      const [seen, written] = await Promise.allSettled([claiming ?? claim(), writing]);
      t.strictSame(seen.value, written.status === 'fulfilled' ? { by: 'old' } : {});
      t.strictSame(await claim(), seen.value, 'nothing lands after the claim');
    }
  });

  t.test('of racing claims the highest epoch holds the actor', async (t) => {
    const { state } = (await open(t)).storage;
    const first = freshFence();
    const fences = [2, 4, 1, 3].map((epoch) => ({ ...first, epoch }));
    await Promise.allSettled(fences.map((fence) => state.claim(fence)));
    const outcomes = [];
    for (const fence of fences) {
      const writing = state.write(fence, change({ a: '1' }));
      outcomes.push(await writing.then(() => 'written').catch(({ code }) => code));
    }
    t.strictSame(outcomes, ['FENCED', 'written', 'FENCED', 'FENCED']);
  });

  t.test('actors and keys may hold any printable Unicode, and stay apart', async (t) => {
    const { storage } = await open(t);
    const root = freshName();
    const fences = AWKWARD_NAMES.map((name) => freshFence({ actor: root + name }));
    const stateOf = ({ actor }) => Object.fromEntries(AWKWARD_NAMES.map((key) => [key, actor]));
    for (const fence of fences) {
      await storage.state.claim(fence);
      await storage.state.write(fence, change(stateOf(fence)));
    }
    for (const fence of fences) t.strictSame(await claimState(storage, fence), stateOf(fence));
  });

  t.test('a value may be 3 MiB', async (t) => {
    const { storage, reopen } = await open(t);
    const [fence, value] = [freshFence(), largeValue()];
    await storage.state.claim(fence);
    await storage.state.write(fence, { puts: [['large', value]], deletes: [] });
    const { entries } = await (await reopen()).state.claim({ ...fence, epoch: 2 });
    t.strictSame(
      entries.map(([key, stored]) => [key, digest(stored)]),
      [['large', digest(value)]],
    );
  });

  t.test('a forgotten actor has no state, and must be claimed again', async (t) => {
    const { storage } = await open(t);
    const fence = freshFence();
    const neighbour = { ...fence, actor: `${fence.actor}x` };
    for (const each of [fence, neighbour]) {
      await storage.state.claim(each);
      await storage.state.write(each, change({ a: '1' }, { wakeAtMs: 5 }));
    }
    await storage.state.forget(fence);
    await t.rejects(storage.state.write(fence, change({ b: '2' })), FENCED);
    t.strictSame(await claimState(storage, fence), {});
    await storage.state.write(fence, change({ c: '3' }));
    t.strictSame(await claimState(storage, fence), { c: '3' });
    t.strictSame(await claimState(storage, neighbour), { a: '1' });
  });

  t.test('a wake is never missing, nor later than asked', async (t) => {
    const { state } = (await open(t)).storage;
    const fence = freshFence({ shard: ++lastShard });
    await state.claim(fence);
    for (const wakeAtMs of [1_800_000_000_000, 1000.5, 9000, Infinity, 7000, 0]) {
      await state.write(fence, change({}, { wakeAtMs }));
      if (wakeAtMs === Infinity) continue;
      t.ok(await wakesBy(state, fence, wakeAtMs), `by ${wakeAtMs}`);
      await state.write(fence, change({ a: '1' }));
      t.ok(await wakesBy(state, fence, wakeAtMs), 'a write that names no time keeps it');
      t.ok((await state.claim(fence)).wakeAtMs <= wakeAtMs, 'a claim reports it');
    }
  });

  t.test('a deposed owner cannot take a wake away', async (t) => {
    const { state } = (await open(t)).storage;
    const old = freshFence({ shard: ++lastShard });
    await state.claim(old);
    await state.write(old, change({}, { wakeAtMs: 100 }));
    await state.claim({ ...old, epoch: 2 });
    await t.rejects(state.write(old, change({}, { wakeAtMs: Infinity })), FENCED);
    await t.rejects(state.write(old, change({}, { wakeAtMs: 900 })), FENCED);
    await t.rejects(state.forget(old), FENCED);
    t.ok(await wakesBy(state, old, 100));
  });

  t.test("a shard's wakes come in pages, earliest first, also at equal times", async (t) => {
    const { state } = (await open(t)).storage;
    const [shard, otherShard] = [++lastShard, ++lastShard];
    const root = freshName();
    const asked = new Map(AWKWARD_NAMES.map((name, index) => [root + name, 900 - (index % 3)]));
    const enter = async (fence, wakeAtMs) => {
      await state.claim(fence);
      await state.write(fence, change({}, { wakeAtMs }));
    };
    await Promise.all([...asked].map(([actor, atMs]) => enter({ actor, shard, epoch: 1 }, atMs)));
    await enter({ actor: `${root} elsewhere`, shard: otherShard, epoch: 1 }, 1);

    const pages = await allWakes(state, shard, 4);
    t.ok(pages.every((page) => page.length <= 4));
    const wakes = pages.flat().filter(({ actor }) => actor.startsWith(root));
    t.strictSame(wakes.map(({ actor }) => actor).sort(), [...asked.keys()].sort());
    t.ok(wakes.every(({ actor, atMs }) => atMs <= asked.get(actor)));
    t.strictSame(
      wakes,
      wakes.toSorted((a, b) => a.atMs - b.atMs),
    );
  });

  t.test('state, fence and wake survive a reopening', async (t) => {
    const { storage: before, reopen } = await open(t);
    const fence = freshFence({ shard: ++lastShard, epoch: 5 });
    await before.state.claim(fence);
    await before.state.write(fence, change({ a: '1' }, { wakeAtMs: 100 }));

    const storage = await reopen();
    t.ok(await wakesBy(storage.state, fence, 100));
    await t.rejects(storage.state.claim({ ...fence, epoch: 4 }), FENCED);
    t.strictSame(await claimState(storage, { ...fence, epoch: 6 }), { a: '1' });
  });
}
