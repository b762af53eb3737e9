import { execFileSync } from 'node:child_process';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { idsOf, isRefused } from '../ingress/support.js';
import { event } from '../support/api.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';
import { requireProgram } from './support.js';

requireProgram(t, 'prlimit');

const MIB = 1024 * 1024;
const env = { ACTORMESH_STORAGE_MIN_FREE_BYTES: String(2 * MIB) };
const mesh = await spawnMesh(t, { env });
const { api, child, data } = mesh;
const fileBytes = () => statSync(join(data, 'mesh.mdb')).size;

const confirmed = { kept: [], junk: [], later: [] };
let lastId = 0;

async function publish(topic) {
  const sent = event(++lastId, { data: 'x'.repeat(60_000) });
  const response = await api.request('POST', `/events/publish?topic=${topic}`, sent);
  if (response.status === 202) confirmed[topic].push(sent.id);
  return response;
}

function limitFiles(bytes) {
  execFileSync('prlimit', ['--pid', String(child.pid), `--fsize=${bytes}:`]);
}

/** Publishes from four callers until each has had a 507. Resolves to the statuses that they saw. */
async function fill(topic) {
  const statuses = new Set();
  const isFull = async () => {
    const { status } = await publish(topic);
    statuses.add(status);
    return status === 507;
  };
  await Promise.all(range(4).map(() => eventually(isFull, 'a 507', 60_000)));
  return statuses;
}

const recovery = () => eventually(async () => (await publish('later')).status === 202, 'a 202');

/** In hundredths of a second. */
function cpuTime() {
  const fields = readFileSync(`/proc/${child.pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return Number(fields[11]) + Number(fields[12]);
}

await api.subscribe('reader', 'kept');
for (const topic of ['later', ...range(20).fill('kept')]) await publish(topic);

t.test('publishes get 507 once the file cannot grow', async (t) => {
  limitFiles(fileBytes() + 8 * MIB);
  const statuses = await fill('junk');
  // Those that are under way get 503, unless the journals' reserve has room for them.
  statuses.delete(503);
  t.strictSame(statuses, new Set([202, 507]));
});

t.test('reads and acks go on, and the server is at rest', async (t) => {
  t.strictSame(idsOf(await api.receive('reader', 20)).sort(), confirmed.kept.toSorted());
  t.has(await api.admin('GET', '/subscriptions'), [{ topic: 'kept' }]);
  const before = cpuTime();
  await sleep(2000);
  t.ok(cpuTime() - before < 50, 'it uses less than a quarter of a core');
  // The journals' reserve has been freed since the first 507, and may have made some room.
  await fill('junk');
  isRefused(t, await publish('kept'), 507, 'DISK_FULL', /make room/);
});

t.test('deleting a topic makes room, though the file stays as large', async (t) => {
  // LMDB needs a few pages even to delete, which on a real disk minFreeBytes keeps for it.
  limitFiles(fileBytes() + MIB / 2);
  t.strictSame(await api.admin('DELETE', '/topics/junk'), { status: 'deleted' });
  await t.resolves(recovery());
});

t.test('so does more disk', async (t) => {
  await fill('later');
  limitFiles('unlimited');
  await recovery();
  for (let count = 0; count < 100; count++) await publish('later');
  t.equal(confirmed.later.at(-100), String(lastId - 99), 'none of a hundred more was refused');
});

t.test('what was confirmed is there after a crash', async (t) => {
  t.ok(mesh.isRunning);
  await mesh.kill();
  const { api } = await spawnMesh(t, { data });
  await api.subscribe('auditor', 'later');
  const { events } = await api.admin('GET', '/topics/later');
  t.strictSame(idsOf(await api.receive('auditor', events)).sort(), confirmed.later.toSorted());
  t.has(await api.admin('GET', '/topics/kept'), { events: 20 });
  t.strictSame(await api.poll('reader', { timeoutMs: 500 }), [], 'and so are the acks');
});
