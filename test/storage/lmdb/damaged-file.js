import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { range } from '../../../dist/src/lib/collections.js';
import { openLmdbStorage } from '../../../dist/src/storage/lmdb/index.js';
import { scratchFolder } from '../../support/folders.js';

const ACTORS = range(6).map((shard) => ({ actor: `kind/tenant/${shard}`, shard, epoch: 1 }));
const RECORDS = 40;
const bytesOf = (text, length) => Buffer.alloc(length, text);

/** A data file with rows in every table, branch and overflow pages, and pages that were freed. */
export async function writeSample() {
  const folder = scratchFolder();
  const storage = await openLmdbStorage(folder);
  const { meta, state, log, mailbox } = storage;
  await Promise.all(
    range(60).map((n) => meta.compareAndSet(`thing/${n}`, 0, bytesOf(`meta${n}`, n ? 80 : 6000))),
  );
  await mailbox.post(range(8).map((n) => ({ target: `to/${n % 2}`, bytes: bytesOf(`m${n}`, 50) })));
  await Promise.all(ACTORS.flatMap((fence) => [state.claim(fence), log.claim(fence)]));
  for (const offset of range(RECORDS)) {
    const bytes = bytesOf('event', offset === RECORDS - 3 ? 5000 : 5);
    const record = { firstOffset: offset, endOffset: offset + 1, timeMs: 1000 + offset, bytes };
    const puts = [[`entry/${offset % 5}`, bytesOf(`state${offset}`, 60)]];
    const change = { puts, deletes: [], wakeAtMs: offset };
    await Promise.all(ACTORS.map((fence) => log.append(fence, [record], change)));
  }
  await log.trim(ACTORS[0], 10);
  await storage.close();
  return readFileSync(join(folder, 'mesh.mdb'));
}

/** All that the ports give, and then a write. The events' bytes are the actors' to check. */
export async function readAll(folder) {
  const storage = await openLmdbStorage(folder);
  const { meta, state, log, mailbox } = storage;
  async function readActor(fence) {
    const [stored, extent] = await Promise.all([state.claim(fence), log.claim(fence)]);
    const records = [];
    for (let offset = 0; offset < extent.endOffset; offset = records.at(-1).endOffset) {
      for (const { bytes, ...record } of await log.read(fence.actor, offset, 20))
        records.push({ ...record, length: bytes.length });
    }
    const found = await log.seek(fence.actor, { timeMs: 1020 });
    return { stored, extent, records, found, wakes: await state.wakes(fence.shard, 10) };
  }
  try {
    const keys = (await meta.list('')).map(({ key }) => key);
    const targets = await mailbox.targets();
    const actors = ACTORS.map(readActor);
    await Promise.allSettled(actors);
    const all = {
      meta: await Promise.all(keys.map((key) => meta.get(key))),
      mail: await Promise.all(targets.map((target) => mailbox.peek(target, Infinity))),
      actors: await Promise.all(actors),
    };
    await meta.compareAndSet('new', 0, bytesOf('new', 5));
    return { ...all, written: await meta.get('new') };
  } finally {
    await storage.close();
  }
}
