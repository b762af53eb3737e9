import {
  AWKWARD_NAMES,
  bytes,
  change,
  claimState,
  digest,
  FENCED,
  freshFence,
  freshName,
  largeValue,
  text,
} from './support.js';

const EMPTY = { firstOffset: 0, endOffset: 0, bytes: 0, oldestMs: Infinity, newestMs: 0 };
const RECORD_BYTES = 1000;

function record(firstOffset, endOffset, timeMs, content = `from ${firstOffset}`) {
  return { firstOffset, endOffset, timeMs, bytes: bytes(content.padEnd(RECORD_BYTES)) };
}

const RECORDS = [record(0, 3, 100), record(3, 4, 200), record(4, 9, 200), record(9, 10, 300)];

const plain = (records) => records.map((each) => ({ ...each, bytes: text(each.bytes).trim() }));

async function readAll(log, actor, offset = 0) {
  const records = await log.read(actor, offset, 1 << 20);
  if (records.length === 0) return [];
  return [...records, ...(await readAll(log, actor, records.at(-1).endOffset))];
}

/** A trim may stop early, so it is repeated for as long as it gets further. */
async function trimFully(log, fence, beforeOffset) {
  for (let last; ;) {
    const extent = await log.trim(fence, beforeOffset);
    if (extent.firstOffset === last?.firstOffset) return extent;
    last = extent;
  }
}

/** What every EventLog must do. `await open(t)` gives `{storage, reopen}`. */
export function eventLogContract(t, open) {
  /** A claimed actor whose log holds the records, the middle two from one append. */
  async function openFilled(t) {
    const { storage, reopen } = await open(t);
    const fence = freshFence({ epoch: 2 });
    await storage.state.claim(fence);
    await storage.log.claim(fence);
    for (const records of [RECORDS.slice(0, 1), RECORDS.slice(1, 3), RECORDS.slice(3)]) {
      await storage.log.append(fence, records);
    }
    return { storage, reopen, log: storage.log, fence, actor: fence.actor };
  }

  /** A new owner claims both, as an actor does. */
  async function takeOver(storage, fence) {
    return { state: await claimState(storage, fence), extent: await storage.log.claim(fence) };
  }

  t.test('a log is empty before and after its first claim', async (t) => {
    const { log } = (await open(t)).storage;
    const fence = freshFence();
    t.strictSame(await log.read(fence.actor, 0, 1), []);
    t.equal(await log.seek(fence.actor, { timeMs: 0 }), 0);
    t.strictSame(await log.claim(fence), EMPTY);
    t.strictSame(await log.read(fence.actor, 0, 1), []);
    t.equal(await log.seek(fence.actor, { lastBytes: 1 }), 0);
  });

  t.test('a claim reports what the log holds, and appends go on from there', async (t) => {
    const { log, fence, actor } = await openFilled(t);
    const next = { ...fence, epoch: 3 };
    const extent = await log.claim(next);
    t.has(extent, { firstOffset: 0, endOffset: 10, oldestMs: 100, newestMs: 300 });
    t.equal(extent.bytes, 4 * RECORD_BYTES);
    await log.append(next, [record(10, 12, 300)]);
    t.strictSame(plain(await readAll(log, actor)), plain([...RECORDS, record(10, 12, 300)]));
  });

  t.test('a read starts at the record that holds the offset, and stops at its limit', async (t) => {
    const { log, actor } = await openFilled(t);
    const firstOffsets = async (offset, maxBytes) =>
      (await log.read(actor, offset, maxBytes)).map(({ firstOffset }) => firstOffset);
    for (const [offset, first] of [0, 0, 0, 3, 4, 4, 4, 4, 4, 9].entries()) {
      t.strictSame(await firstOffsets(offset, 1), [first], `offset ${offset}`);
    }
    t.strictSame(await firstOffsets(0, 2 * RECORD_BYTES), [0, 3]);
    t.strictSame(await firstOffsets(0, 2 * RECORD_BYTES + 1), [0, 3, 4]);
    t.strictSame(await firstOffsets(10, 1), [], 'at the end');
    t.strictSame(await firstOffsets(99, 1), [], 'past the end');
  });

  t.test('a seek finds a record by time, or by its distance from the end', async (t) => {
    const { log, actor } = await openFilled(t);
    const byTime = { 0: 0, 100: 0, 101: 3, 200: 3, 201: 9, 300: 9, 301: 10 };
    for (const [timeMs, offset] of Object.entries(byTime)) {
      t.equal(await log.seek(actor, { timeMs: Number(timeMs) }), offset, `time ${timeMs}`);
    }
    const byBytes = { 0: 10, 999: 10, 1000: 9, 2500: 4, 4000: 0, 9000: 0 };
    for (const [lastBytes, offset] of Object.entries(byBytes)) {
      t.equal(await log.seek(actor, { lastBytes: Number(lastBytes) }), offset, `${lastBytes} B`);
    }
  });

  t.test('only the epoch of the last claim may change the log', async (t) => {
    const { log, fence: old, actor } = await openFilled(t);
    await t.rejects(log.append(freshFence(), [record(0, 1, 1)]), FENCED, 'before any claim');
    const current = { ...old, epoch: 3 };
    await log.claim(current);
    await t.rejects(log.append(old, [record(10, 11, 400, 'deposed')]), FENCED, 'an append');
    await t.rejects(log.claim(old), FENCED, 'a claim');
    await t.rejects(log.trim(old, 10), FENCED, 'a trim');
    await t.rejects(log.destroy(old), FENCED, 'destroying');
    await log.append(current, [record(10, 11, 400)]);
    t.strictSame(plain(await readAll(log, actor)), plain([...RECORDS, record(10, 11, 400)]));
  });

  t.test('an append and the state alongside it happen together', async (t) => {
    const { storage, log, fence } = await openFilled(t);
    await storage.state.write(fence, change({ gone: '1', kept: '1' }));
    const alongside = change({ cursor: '11' }, { deletes: ['gone'], wakeAtMs: 50 });
    await log.append(fence, [record(10, 11, 400)], alongside);
    await storage.state.write(fence, change({ later: '1' }));

    const { state, extent } = await takeOver(storage, { ...fence, epoch: 3 });
    t.strictSame(state, { cursor: '11', kept: '1', later: '1' });
    t.equal(extent.endOffset, 11);
    const wakes = await storage.state.wakes(fence.shard, 1000);
    t.ok(wakes.some(({ actor, atMs }) => actor === fence.actor && atMs <= 50));
  });

  for (const port of ['state', 'log']) {
    t.test(`neither happens once a later epoch has claimed the ${port}`, async (t) => {
      const { storage, log, fence } = await openFilled(t);
      const next = { ...fence, epoch: 3 };
      await storage[port].claim(next);
      await t.rejects(log.append(fence, [record(10, 11, 400)], change({ cursor: '11' })), FENCED);
      const { state, extent } = await takeOver(storage, next);
      t.strictSame([state, extent.endOffset], [{}, 10]);
      t.strictSame(await log.read(fence.actor, 10, 1), []);
    });
  }

  t.test('an append that races a claim is either seen by it or not confirmed', async (t) => {
    const { log, fence, actor } = await openFilled(t);
    const [appended, claimed] = await Promise.allSettled([
      log.append(fence, [record(10, 11, 400)]),
      log.claim({ ...fence, epoch: 3 }),
    ]);
    t.equal(claimed.value.endOffset, appended.status === 'fulfilled' ? 11 : 10);
    t.equal((await readAll(log, actor)).at(-1).endOffset, claimed.value.endOffset);
  });

  t.test('a trim frees only records that lie wholly before the offset', async (t) => {
    const { log, fence, actor } = await openFilled(t);
    t.has(await trimFully(log, fence, 2), { firstOffset: 0, bytes: 4 * RECORD_BYTES });
    const extent = { firstOffset: 4, endOffset: 10, bytes: 2000, oldestMs: 200, newestMs: 300 };
    t.strictSame(await trimFully(log, fence, 8), extent);
    t.strictSame(plain(await readAll(log, actor, 0)), plain(RECORDS.slice(2)));
    t.equal(await log.seek(actor, { timeMs: 0 }), 4);
    t.strictSame(await log.claim({ ...fence, epoch: 3 }), extent);
  });

  t.test('a log trimmed to nothing keeps its fence, its end and the state', async (t) => {
    const { reopen, fence, actor, log: before } = await openFilled(t);
    await before.append(fence, [record(10, 11, 400)], change({ cursor: '11' }));
    const extent = { ...EMPTY, firstOffset: 11, endOffset: 11, newestMs: 400 };
    t.strictSame(await trimFully(before, fence, 11), extent);

    const storage = await reopen();
    const { log } = storage;
    t.strictSame(await log.read(actor, 0, 1), []);
    t.equal(await log.seek(actor, { timeMs: 0 }), 11);
    await t.rejects(log.claim({ ...fence, epoch: 1 }), FENCED);
    const next = { ...fence, epoch: 3 };
    t.strictSame(await takeOver(storage, next), { state: { cursor: '11' }, extent });
    await log.append(next, [record(11, 12, 500)]);
    t.strictSame(plain(await readAll(log, actor)), plain([record(11, 12, 500)]));
  });

  t.test('a destroyed log is gone, and starts anew when it is claimed again', async (t) => {
    const { log, fence, actor } = await openFilled(t);
    await log.destroy(fence);
    t.strictSame(await log.read(actor, 0, 1), []);
    await t.rejects(log.append(fence, [record(0, 1, 1)]), FENCED);
    t.strictSame(await log.claim(fence), EMPTY);
    await log.append(fence, [record(0, 1, 1, 'anew')]);
    t.strictSame(plain(await readAll(log, actor)), plain([record(0, 1, 1, 'anew')]));
  });

  t.test('names may hold any printable Unicode, and their logs stay apart', async (t) => {
    const { log } = (await open(t)).storage;
    const root = freshName();
    const fences = AWKWARD_NAMES.map((name) => freshFence({ actor: root + name }));
    for (const fence of fences) {
      await log.claim(fence);
      await log.append(fence, [record(0, 1, 1, fence.actor)]);
    }
    await log.destroy(fences.shift());
    for (const { actor } of fences) {
      t.strictSame(plain(await readAll(log, actor)), plain([record(0, 1, 1, actor)]));
    }
  });

  t.test('records, even of 3 MiB, and the fence survive a reopening', async (t) => {
    const { log: before, reopen, fence, actor } = await openFilled(t);
    const added = [{ ...record(10, 20, 400), bytes: largeValue() }, record(20, 21, 500)];
    await before.append(fence, added, change({ cursor: '21' }));

    const storage = await reopen();
    const digests = (records) => records.map((each) => ({ ...each, bytes: digest(each.bytes) }));
    t.strictSame(digests(await readAll(storage.log, actor)), digests([...RECORDS, ...added]));
    t.strictSame(digests(await storage.log.read(actor, 15, 1)), digests(added.slice(0, 1)));
    t.equal(await storage.log.seek(actor, { timeMs: 301 }), 10);
    await t.rejects(storage.log.claim({ ...fence, epoch: 1 }), FENCED);
    const { state, extent } = await takeOver(storage, { ...fence, epoch: 3 });
    t.strictSame([state, extent.endOffset], [{ cursor: '21' }, 21]);
  });
}
