import t from 'tap';
import { range } from '../../../../../dist/src/lib/collections.js';
import { event } from '../../../../support/api.js';
import { clockAhead, settableClock } from '../../../../support/clock.js';
import { persist } from '../../../../support/cluster.js';
import { startMesh } from '../../../../support/mesh.js';
import { spawnMesh } from '../../../../support/process.js';
import { eventually } from '../../../../support/wait.js';
import { rowsIn, spyOnStorage } from '../../storage-spy.js';
import { HOUR_MS } from '../../support.js';

t.test(
  'an event counts as new again once the window has passed, even on a quiet topic',
  async (t) => {
    const { api } = await startMesh(t, { runtime: { limits: { retryWindowMs: 200 } } });
    const startedAtMs = Date.now();
    await api.publish('quiet', event('a'));
    await eventually(async () => !(await api.publish('quiet', event('a'))).duplicate);
    t.ok(Date.now() - startedAtMs >= 200);
  },
);

const DAY_MS = 24 * HOUR_MS;
const LITE = 'topic=parent&lite=l';
const batchOf = (from, count) => range(count).map((n) => event(from + n));

t.test('the window outlasts 70,000 later events, a crash and a clock 8 days on', async (t) => {
  const before = await spawnMesh(t);
  await before.api.admin('PUT', '/topics/busy', { partitions: 1 });
  for (const n of range(14)) await before.api.publish('busy', batchOf(5000 * n, 5000));
  const retried = [0, 1, 30_000, 65_000, 69_999].map((id) => event(id));
  t.has(await before.api.publish('busy', retried), { duplicates: 5 });
  await before.api.ok('POST', `/events/lite/publish?${LITE}`, event('lite'));
  await before.kill();

  const { api } = await spawnMesh(t, { data: before.data, nodeArgs: clockAhead(8 * DAY_MS) });
  await eventually(async () => (await api.admin('GET', '/topics/busy')).events === 0, 'retention');
  t.has(await api.publish('busy', [...retried, event('new')]), { duplicates: 5 });
  t.has(await api.publish('busy', event(30_000)), { offset: 30_000 });
  await api.ok('POST', `/events/lite/publish?${LITE}`, event('lite'));
  t.equal((await api.ok('GET', `/events/lite/poll?${LITE}`)).length, 1);
});

t.test('setting the clock of a running server does not empty the window', async (t) => {
  const { nodeArgs, setAhead } = settableClock();
  const { api } = await spawnMesh(t, { nodeArgs });
  const receipt = await api.publish('stepped', event('a'));
  for (const shiftMs of [HOUR_MS, -HOUR_MS]) {
    setAhead(shiftMs);
    t.strictSame(await persist(() => api.publish('stepped', event('a'))), {
      ...receipt,
      duplicate: true,
    });
  }
});

t.test('a window that has ended leaves no digests, and a restart does not revive it', async (t) => {
  const spy = spyOnStorage();
  const runtime = { passivateAfterMs: 20, limits: { retryWindowMs: 1500 } };
  const before = await startMesh(t, { runtime }, spy);
  await before.api.admin('PUT', '/topics/brief', { partitions: 1, retentionMs: 1 });
  await before.api.publish('brief', event('a'));
  await eventually(() => spy.actorsOf('state.forget').some((actor) => /^digests/.test(actor)));
  await before.server.close();
  t.strictSame(await rowsIn(before.data, ['log', 'log-heads']), { log: 0, 'log-heads': 1 });
  const { api } = await startMesh(t, { data: before.data });
  t.has(await api.publish('brief', event('a')), { duplicate: false });
});

t.test('past its memory, the busy topic gets 429 and the others go on', async (t) => {
  const runtime = { topicDefaults: { partitions: 1 }, limits: { retryWindowBytes: 150_000 } };
  const { api } = await startMesh(t, { workers: 1, runtime });
  await api.publish('busy', batchOf(0, 2000));
  await t.rejects(api.publish('busy', event('more')), { status: 429, message: /retryWindowBytes/ });
  t.has(await api.publish('quiet', event('a')), { duplicate: false });
});
