import { existsSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { event } from '../support/api.js';
import { scratchFolder } from '../support/folders.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { failsWith, run } from './support.js';

const BATCH = 20;
const BATCHES_MAX = 5000;
const newFolder = () => join(scratchFolder(), 'new');
const backup = newFolder();

t.test(
  'a backup under load has all that was confirmed before it, and brings back no ack',
  async (t) => {
    const { api, data } = await startMesh(t);
    await api.admin('PUT', '/topics/t', { partitions: 1 });
    await api.subscribe('c', 't');
    const load = { published: 0, acked: 0, isOver: false };
    const publishing = (async () => {
      for (; !load.isOver && load.published < BATCH * BATCHES_MAX; load.published += BATCH) {
        await api.publish(
          't',
          range(BATCH).map((index) => event(load.published + index, { partitionkey: 'k' })),
        );
      }
    })();
    const consuming = (async () => {
      while (!load.isOver) {
        const entries = await api.poll('c', { max: 5, timeoutMs: 100 });
        await api.ack(entries);
        load.acked += entries.length;
      }
    })();
    await eventually(() => load.acked > 50);
    const before = { ...load };
    t.match(await run(['backup', backup, '--data', data]), {
      code: 0,
      stdout: /^backed up \S+ from/,
    });
    t.ok(load.published > before.published, 'publishing went on meanwhile');
    load.isOver = true;
    await Promise.all([publishing, consuming]);

    const restored = newFolder();
    t.match(await run(['restore', backup, '--data', restored]), {
      code: 0,
      stdout: /^restored .* to its state of 20/,
    });
    const again = (await startMesh(t, { data: restored })).api;
    const { events } = await again.admin('GET', '/topics/t');
    t.ok(events >= before.published && events % BATCH === 0, `${events} events, in whole batches`);
    t.ok((await again.admin('GET', '/offsets?topic=t'))['c#0'] >= before.acked);
    await again.subscribe('all', 't');
    t.strictSame(
      (await again.receive('all', events)).map((entry) => Number(entry.event.id)),
      range(events),
    );
    t.match(await again.publish('t', event(0, { partitionkey: 'k' })), { duplicate: true });

    failsWith(t, await run(['restore', backup, '--data', restored]), /in use/);
    failsWith(t, await run(['backup', backup, '--data', data]), /is not empty/);
  },
);

t.test('a restore overwrites nothing, and takes nothing that is not whole', async (t) => {
  const used = newFolder();
  await run(['restore', backup, '--data', used]);
  failsWith(t, await run(['restore', backup, '--data', used]), /already holds a mesh/);
  failsWith(t, await run(['backup', newFolder(), '--data', scratchFolder()]), /not a data folder/);

  const target = newFolder();
  const manifest = join(backup, 'backup.json');
  truncateSync(join(backup, 'mesh.mdb'), 10_000);
  failsWith(t, await run(['restore', backup, '--data', target]), /does not match its checksum/);
  writeFileSync(manifest, readFileSync(manifest, 'utf8').replace('"version": 1', '"version": 2'));
  failsWith(t, await run(['restore', backup, '--data', target]), /upgrade actormesh/);
  rmSync(manifest);
  failsWith(t, await run(['restore', backup, '--data', target]), /not a finished backup/);
  t.notOk(existsSync(join(target, 'mesh.mdb')));
});
