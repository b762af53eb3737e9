import assert from 'node:assert';
import { chmodSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { gunzipSync } from 'node:zlib';
import fc from 'fast-check';
import { pack } from 'msgpackr';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { backUp, restore } from '../../../dist/src/storage/lmdb/backup.js';
import { openLmdbStorage } from '../../../dist/src/storage/lmdb/index.js';
import { defineFormat } from '../../../dist/src/storage/ports/format.js';
import { failsWith, run } from '../../cli/support.js';
import { event } from '../../support/api.js';
import { scratchFolder } from '../../support/folders.js';
import { startMesh } from '../../support/mesh.js';
import { readAll, writeSample } from './damaged-file.js';

const sample = await writeSample();
const whole = await readAll(folderWith(sample));
const unreadable = (message) => ({ code: 'RECORD_UNREADABLE', message });
const backUpAll = (folder, target = scratchFolder()) => backUp(folder, target, () => {});
const serve = (data) => run(['serve', '--port', '0', '--workers', '1', '--data', data]);

function folderWith(bytes, folder = scratchFolder()) {
  writeFileSync(join(folder, 'mesh.mdb'), bytes);
  return folder;
}

function flipped(bytes, places, bit = 0) {
  const copy = Buffer.from(bytes);
  for (const place of [places].flat()) copy[place] ^= 1 << bit;
  return copy;
}

/** Pages that were freed hold earlier copies of a row, so a text may be in several places. */
const placesOf = (bytes, text) =>
  Array.from(bytes.toString('latin1').matchAll(new RegExp(text, 'g')), ({ index }) => index);

/** Counts the files that are refused. Each of the others must give exactly what was stored. */
async function countRefused(files) {
  const folder = scratchFolder();
  let refused = 0;
  for (const [what, bytes] of files) {
    const found = await readAll(folderWith(bytes, folder)).catch((error) => error);
    if (found.code === 'RECORD_UNREADABLE') refused += 1;
    else assert(isDeepStrictEqual(found, whole), `${what} went unnoticed: ${found.message}`);
  }
  return refused;
}

t.test('no flipped bit in a value passes, not even as a value with no checksum', async (t) => {
  const format = defineFormat('a thing', 3, (value, version) => ({ value, version }));
  const stored = format.encode({ name: 'orders', count: 1 });
  t.strictSame(format.decode(stored), { name: 'orders', count: 1 });
  const codes = range(stored.length * 8).map((bit) => {
    try {
      return format.decode(flipped(stored, bit >> 3, bit & 7));
    } catch ({ code }) {
      return code;
    }
  });
  t.strictSame([...new Set(codes)], ['RECORD_UNREADABLE']);
  t.strictSame(format.decode(pack([1, 'old'])), { value: 'old', version: 1 });
});

t.test('a flipped bit anywhere in the file is refused, or is in no data', async (t) => {
  const used = range(sample.length).filter((place) => sample[place] !== 0);
  const flip = fc.tuple(fc.noBias(fc.nat(used.length - 1)), fc.nat(7));
  const refused = await countRefused(
    fc
      .sample(flip, { seed: 17, numRuns: 200 })
      .map(([n, bit]) => [`bit ${bit} of byte ${used[n]}`, flipped(sample, used[n], bit)]),
  );
  t.ok(refused > 50, `${refused} were refused`);
});

t.test('one in the number of a commit never undoes that commit', async (t) => {
  const folder = folderWith(sample);
  const [pageSize, txnAt] = [sample.readUInt32LE(48), 152];
  let recovered = 0;
  // What a flip does depends on the last two bits of the number.
  for (const commit of range(4)) {
    const storage = await openLmdbStorage(folder);
    await storage.meta.compareAndSet(`last/${commit}`, 0, Buffer.from('confirmed'));
    await storage.close();
    const sound = readFileSync(join(folder, 'mesh.mdb'));
    for (const bit of range(8)) {
      const rotten = folderWith(flipped(sound, (bit >> 2) * pageSize + txnAt, bit & 3));
      await t.rejects(backUpAll(rotten), unreadable(/is damaged/));
      const opened = await openLmdbStorage(rotten).catch((error) => error);
      if (opened.code === 'RECORD_UNREADABLE') continue;
      t.ok(await opened.meta.get(`last/${commit}`));
      await opened.close();
      t.ok(readFileSync(join(rotten, 'mesh.mdb')).equals(sound));
      recovered += 1;
    }
  }
  t.equal(recovered, 2);
});

t.test('a flipped bit is refused in the key of any table, or in its name', async (t) => {
  const texts = ['thing/7', 'entry/3', 'to/1', 'kind/tenant/2', 'meta-revision', 'layout', 'wakes'];
  const files = texts.map((text) => [text, flipped(sample, placesOf(sample, text), 1)]);
  t.equal(await countRefused(files), texts.length);
});

t.test('a file that is cut at any length is refused, by a backup too', async (t) => {
  const lengths = range(Math.floor(sample.length / 2048)).map((step) => step * 2048);
  const cuts = [1, 100, sample.length - 1, ...lengths].map((end) => [end, sample.subarray(0, end)]);
  t.ok((await countRefused(cuts)) > lengths.length / 2);
  await t.rejects(backUpAll(folderWith('')), unreadable(/is empty/));
  for (const end of [100, 5000, 8192, 20_480])
    await t.rejects(backUpAll(folderWith(sample.subarray(0, end))), unreadable(/cut short/));
});

t.test('the commands refuse a damaged folder in one line, and leave it as it is', async (t) => {
  const { server, api, data } = await startMesh(t, { workers: 1 });
  await api.subscribe('reader', 'orders');
  await api.publish('orders', event(1));
  await server.close();
  const path = join(data, 'mesh.mdb');
  const sound = readFileSync(path);

  const rotten = flipped(sound, placesOf(sound, 'ackTimeoutMs'));
  writeFileSync(path, rotten);
  const line = /mesh\.mdb is damaged: the row "subscription\/default\/.*actormesh restore/;
  failsWith(t, await serve(data), line);
  failsWith(t, await run(['backup', scratchFolder(), '--data', data]), line);
  t.ok(readFileSync(path).equals(rotten));

  writeFileSync(path, sound.subarray(0, 12_288));
  failsWith(t, await serve(data), /mesh\.mdb is damaged: it is cut short/);
});

t.test('a folder that has lost its file is refused until a backup is restored', async (t) => {
  const [folder, backup] = [folderWith(sample), scratchFolder()];
  await backUpAll(folder, backup);
  await readAll(folder);
  for (const name of ['mesh.mdb', 'mesh.mdb-lock']) {
    rmSync(join(folder, name));
    await t.rejects(openLmdbStorage(folder), unreadable(/is missing from a folder that had one/));
    await t.rejects(backUpAll(folder), unreadable(/is missing from a folder that had one/));
  }
  await restore(backup, folder);
  t.strictSame(await readAll(folder), whole);
});

t.test('a crash in the very first start leaves a folder that starts', async (t) => {
  for (const left of ['', Buffer.alloc(8192), sample.subarray(0, 5000)]) {
    const folder = scratchFolder();
    for (const name of ['owner.mdb', 'owner.mdb-lock', 'mesh.mdb.new', 'mesh.mdb.new-lock'])
      writeFileSync(join(folder, name), left);
    const storage = await openLmdbStorage(folder);
    t.strictSame(await storage.meta.list(''), []);
    await storage.close();
  }
});

const skip = process.platform === 'win32' && 'it has no modes';

t.test('no other user can read a file of the mesh, in any folder', { skip }, async (t) => {
  const modesIn = (folder) => [
    ...new Set(readdirSync(folder).map((name) => statSync(join(folder, name)).mode & 0o777)),
  ];
  const old = folderWith(
    gunzipSync(readFileSync(new URL('../../compat/data/0.1.0.mdb.gz', import.meta.url))),
  );
  writeFileSync(join(old, 'audit.jsonl'), '');
  writeFileSync(join(old, 'admin-token'), 'a token of enough length');
  for (const name of readdirSync(old)) chmodSync(join(old, name), 0o644);

  const [backup, restored] = [scratchFolder(), scratchFolder()];
  await backUpAll(old, backup);
  t.strictSame(modesIn(backup), [0o600]);
  chmodSync(join(backup, 'mesh.mdb'), 0o644);
  await restore(backup, restored);
  t.strictSame(modesIn(restored), [0o600]);

  for (const data of [old, scratchFolder()]) {
    const security = { gate: { audit: { file: join(data, 'audit.jsonl') } } };
    await startMesh(t, { data, workers: 1, adminToken: undefined, security });
    t.strictSame(modesIn(data), [0o600]);
  }
});
