import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { range } from '../../../../dist/src/lib/collections.js';
import { MeshError } from '../../../../dist/src/model/errors.js';
import { Random } from '../../../simulation/world/random.js';
import { interceptWrites } from '../../../support/storage.js';
import { ALL, startOwner, TINY, withLogNames } from './support.js';

const timeOf = (value) => parseInt(Buffer.from(value).toString());
const asText = (entries) => entries.map(([key, value]) => [key, Buffer.from(value).toString()]);

/**
 * Holds a store against a Map through random turns. Writes fail before or after they are applied,
 * and deposed owners go on working. At the end it is emptied, and must have left nothing.
 */
export async function checkAgainstModel(realStorage, seed, turns) {
  const random = new Random(seed);
  const watched = withLogNames(realStorage);
  const expires = random.chance(0.3);
  const isQueue = random.chance(0.4);
  const keyCount = random.pick([30, 300, 3000]);
  const failure = new MeshError('UNAVAILABLE', 'injected');
  let failureRate = random.pick([0, 0.01, 0.04]);
  let now = 0;
  const storage = interceptWrites(watched, async ({ name }, write) => {
    if (name === 'state.claim' || !random.chance(failureRate)) return write();
    if (random.chance(0.5)) await write();
    throw failure;
  });
  const cutoff = () => (expires ? now - 25 : -Infinity);
  const options = { sizes: TINY, ...(expires && { expiry: { timeOf, cutoff } }) };
  let epoch = 1;
  const start = () => startOwner({ storage, random, actor: `test/t/${seed}`, epoch }, options);
  const keyAt = (number) =>
    `${String(number).padStart(5, '0')}${['', 'é', '😀', '\uffff'][number % 4]}`;
  const someKey = () => keyAt(random.integer(0, keyCount) + (isQueue ? 10 * now : 0));
  const contentOf = (model) =>
    [...model].filter(([, text]) => timeOf(text) >= cutoff()).sort(([a], [b]) => (a < b ? -1 : 1));

  function change(store, model) {
    const deleteShare = random.pick([0, 0, 0.2, 0.9]);
    const isRising = isQueue && seed % 2 === 0;
    for (const index of range(random.pick([0, 1, 5, 10, 40]))) {
      const key = isRising ? keyAt(keyCount + 40 * now + index) : someKey();
      const text = `${now - random.integer(0, 20)} ${random.id()}`.padEnd(random.scaled(1, 600));
      if (random.chance(0.01)) {
        const before = isQueue ? keyAt(10 * now) : someKey();
        store.deleteBefore(before);
        for (const own of model.keys()) if (own < before) model.delete(own);
      } else if (random.chance(deleteShare)) {
        const gone = random.pick([...model.keys()]) ?? key;
        store.delete(gone);
        model.delete(gone);
      } else {
        store.set(key, Buffer.from(text));
        model.set(key, text);
      }
    }
  }

  async function compare(store, model) {
    const content = contentOf(model);
    const live = new Map(content);
    const keys = range(8).flatMap(() => [someKey(), random.pick([...model.keys()]) ?? '']);
    assert.deepEqual(
      (await store.get(keys)).map((value) => value && Buffer.from(value).toString()),
      keys.map((key) => live.get(key)),
    );
    const from = random.pick(['', someKey()]);
    const before = random.pick([undefined, someKey()]);
    const entries = random.pick([1, 10, 100]);
    assert.deepEqual(
      asText(await store.scan({ from, before }, { entries, bytes: Infinity })),
      content.filter(([key]) => key >= from && !(key >= before)).slice(0, entries),
    );
  }

  let owner = await start();
  let committed = new Map();
  for (; now < turns; now++) {
    if (random.chance(0.04)) {
      const deposed = owner;
      epoch += 1;
      const rate = failureRate;
      failureRate = 0;
      owner = await start();
      if (random.chance(0.5)) await owner.settle();
      change(deposed.store, new Map(committed));
      await assert.rejects(deposed.commit(), ({ code }) =>
        ['FENCED', 'UNAVAILABLE'].includes(code),
      );
      deposed.store.dispose();
      failureRate = rate;
    }
    const model = new Map(committed);
    const outcomes = [committed, model];
    try {
      if (random.chance(0.005)) {
        outcomes.push(new Map());
        model.clear();
        await owner.store.destroy();
      }
      change(owner.store, model);
      await compare(owner.store, model);
      await owner.commit();
      committed = model;
    } catch (error) {
      if (error !== failure) throw error;
      owner.store.dispose();
      owner = await start();
      const found = asText(await owner.store.scan({}, ALL));
      committed = outcomes.find((own) => isDeepStrictEqual(contentOf(own), found));
      assert(committed, 'a failed turn has had all its effects or none');
    }
  }

  failureRate = 0;
  assert.deepEqual(asText(await owner.store.scan({}, ALL)), contentOf(committed));
  if (expires) now += 100;
  else if (seed % 3 === 0) owner.store.deleteBefore('z');
  else if (seed % 3 === 1) for (const key of committed.keys()) owner.store.delete(key);
  else await owner.store.destroy();
  await owner.settle();
  owner.store.dispose();
  assert.deepEqual((await start()).state.keys(''), []);
  assert.deepEqual([...watched.logs], []);
}
