import { eventually } from '../support/wait.js';
import { AWKWARD_NAMES, bytes, digest, freshName, text } from './support.js';

async function read(meta, key) {
  await meta.sync();
  return meta.get(key);
}

/** Sets a key, or with null deletes it, whatever its revision. */
async function set(meta, key, value) {
  const revision = (await read(meta, key))?.revision ?? 0;
  const isSet = await meta.compareAndSet(key, revision, value === null ? null : bytes(value));
  if (!isSet) throw new Error(`could not set ${key} at revision ${revision}`);
}

async function listed(meta, prefix) {
  await meta.sync();
  const entries = await meta.list(prefix);
  return entries.map(({ key, value }) => [key.slice(prefix.length), text(value)]).sort();
}

async function watch(t, meta, prefix) {
  const changes = [];
  const stop = await meta.watch(prefix, ({ key, value, revision }) => {
    changes.push({ key: key.slice(prefix.length), value: value && text(value), revision });
  });
  t.teardown(stop);
  return { changes, stop };
}

/** What every MetaStore must do. `await open(t)` gives `{storage, reopen}`. */
export function metaStoreContract(t, open) {
  t.test('a key is written only at its current revision', async (t) => {
    const { meta } = (await open(t)).storage;
    const key = freshName();
    t.equal(await read(meta, key), undefined);
    t.equal(await meta.compareAndSet(key, 1, bytes('no')), false, 'an absent key is at 0');
    t.equal(await meta.compareAndSet(key, 0, bytes('one')), true);
    const first = await read(meta, key);
    t.strictSame([first.key, text(first.value)], [key, 'one']);

    t.equal(await meta.compareAndSet(key, 0, bytes('no')), false, 'it is no longer absent');
    t.equal(await meta.compareAndSet(key, first.revision, bytes('two')), true);
    t.equal(await meta.compareAndSet(key, first.revision, bytes('no')), false, 'a stale write');
    t.equal(await meta.compareAndSet(key, first.revision, null), false, 'a stale deletion');
    t.equal(await meta.compareAndSet(key, 0, null), false, 'a deletion that expects absence');
    t.equal(text((await read(meta, key)).value), 'two');
  });

  t.test('revisions rise with every write, also across a deletion', async (t) => {
    const { meta } = (await open(t)).storage;
    const key = freshName();
    let last = 0;
    for (const value of ['same', 'same', null, 'again']) {
      await set(meta, key, value);
      const entry = await read(meta, key);
      if (value === null) {
        t.equal(entry, undefined);
        t.equal(await meta.compareAndSet(key, last, bytes('no')), false, 'it is back at 0');
      } else {
        t.ok(entry.revision > last);
        last = entry.revision;
      }
    }
  });

  t.test('of racing writers exactly one wins', async (t) => {
    const { meta } = (await open(t)).storage;
    const key = freshName();
    const race = async (what) => {
      const revision = (await read(meta, key))?.revision ?? 0;
      const writers = Array.from({ length: 8 }, (_, index) => `${what} ${index}`);
      const wins = await Promise.all(
        writers.map((writer) => meta.compareAndSet(key, revision, bytes(writer))),
      );
      const winners = writers.filter((_, index) => wins[index]);
      t.strictSame(winners, [text((await read(meta, key)).value)], what);
    };
    await race('creating');
    await race('updating');
    await set(meta, key, null);
    await race('creating again');
  });

  t.test('a list holds the keys that begin with the prefix, and no deleted one', async (t) => {
    const { meta } = (await open(t)).storage;
    const root = freshName();
    for (const key of ['a', 'ab', 'ab/1', 'abc', 'ab/gone', 'b']) await set(meta, root + key, key);
    await set(meta, `${root}ab/gone`, null);
    t.strictSame(await listed(meta, `${root}ab`), [
      ['', 'ab'],
      ['/1', 'ab/1'],
      ['c', 'abc'],
    ]);
    t.strictSame(await listed(meta, `${root}c`), []);
  });

  t.test('a key may hold any printable Unicode', async (t) => {
    const { meta } = (await open(t)).storage;
    const root = `${freshName()}/`;
    const { changes } = await watch(t, meta, root);
    for (const name of AWKWARD_NAMES) await set(meta, root + name, name);
    t.strictSame(await listed(meta, root), AWKWARD_NAMES.map((name) => [name, name]).sort());
    t.strictSame(changes.map(({ key }) => key).sort(), AWKWARD_NAMES.toSorted());
    t.strictSame(await listed(meta, `${root}*`), [['', '*']], 'a prefix is not a pattern');
  });

  t.test('a value may be empty, and may hold every byte', async (t) => {
    const { meta } = (await open(t)).storage;
    for (const length of [0, 256]) {
      const [key, value] = [freshName(), Uint8Array.from({ length }, (_, byte) => byte)];
      await meta.compareAndSet(key, 0, value);
      t.equal(digest((await read(meta, key)).value), digest(value));
    }
  });

  t.test('a watch reports what exists, then each change under its prefix', async (t) => {
    const { meta } = (await open(t)).storage;
    const root = `${freshName()}/`;
    await set(meta, `${root}old`, 'before');
    const { revision } = await read(meta, `${root}old`);
    const { changes } = await watch(t, meta, root);
    t.strictSame(changes, [{ key: 'old', value: 'before', revision }]);

    await set(meta, freshName(), 'elsewhere');
    await set(meta, `${root}new`, 'after');
    await eventually(() => changes.length > 1, 'a change to arrive without a sync');
    await set(meta, `${root}old`, null);
    await meta.sync();
    t.strictSame(
      changes.slice(1).map(({ key, value }) => [key, value]),
      [
        ['new', 'after'],
        ['old', null],
      ],
    );
    t.ok(changes[2].revision > revision, 'a deletion has a revision too');
  });

  t.test('a watch that begins amid writes sees them in order, up to the last', async (t) => {
    const { meta } = (await open(t)).storage;
    const key = freshName();
    const watches = [];
    for (let count = 1; count <= 10; count++) {
      watches.push(watch(t, meta, key));
      await set(meta, key, String(count));
    }
    const watched = await Promise.all(watches);
    await meta.sync();
    for (const { changes } of watched) {
      const counts = changes.map(({ value }) => Number(value));
      t.strictSame(
        counts,
        [...new Set(counts)].sort((a, b) => a - b),
      );
      t.equal(counts.at(-1), 10);
    }
  });

  t.test('a watch that was ended reports nothing more', async (t) => {
    const { meta } = (await open(t)).storage;
    const key = freshName();
    const [ended, kept] = [await watch(t, meta, key), await watch(t, meta, key)];
    ended.stop();
    await set(meta, key, 'late');
    await meta.sync();
    t.strictSame([ended.changes.length, kept.changes.length], [0, 1]);
  });

  t.test('values, deletions and revisions survive a reopening', async (t) => {
    const { storage, reopen } = await open(t);
    const root = freshName();
    await set(storage.meta, `${root}kept`, 'value');
    await set(storage.meta, `${root}gone`, 'value');
    const kept = await read(storage.meta, `${root}kept`);
    const gone = await read(storage.meta, `${root}gone`);
    await set(storage.meta, gone.key, null);

    const { meta } = await reopen();
    t.strictSame(await listed(meta, root), [['kept', 'value']]);
    t.equal(await meta.compareAndSet(kept.key, kept.revision, bytes('next')), true);
    await set(meta, gone.key, 'again');
    t.ok((await read(meta, gone.key)).revision > gone.revision);
  });
}
