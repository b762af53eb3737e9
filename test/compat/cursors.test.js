import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { attemptsOf, idsOf, sceneOn } from '../actors/topics/support.js';
import { clockAhead } from '../support/clock.js';
import { scratchFolder } from '../support/folders.js';
import { spawnMesh } from '../support/process.js';

// Version 0.1.0 stored one cursor, whose events are named after their keys. `blocked0` has used its
// three attempts, with 1,501 events behind it. `delayed0` has failed once and is put off for an
// hour. A poll holds `leased0`, `leased1` and `keyless` for a day, and `acked0` was acked.
const KEPT = new URL('data/cursors-0.1.0.mdb.gz', import.meta.url);
const WRITTEN_AT_MS = 1_798_914_459_545;
const SUBSCRIPTION = { name: 'worker', id: '5fe74233-42fa-8b42-8a41-183e62cfee38' };
const leaseOf = (offset) => ({ deliveryId: `6549df16d6c4fc3f.0.9d72953be477be31.0-${offset}.1` });

t.test('a cursor of 0.1.0 opens with every lease, attempt and blocked key', async (t) => {
  const data = scratchFolder();
  writeFileSync(join(data, 'mesh.mdb'), gunzipSync(readFileSync(KEPT)));
  const startAfter = (ms) =>
    spawnMesh(t, { data, nodeArgs: clockAhead(WRITTEN_AT_MS + ms - Date.now()) });
  const first = await startAfter(0);
  let s = sceneOn(first.api, SUBSCRIPTION);
  t.has(await s.admin('GET'), {
    backlog: 1508,
    inFlight: 3,
    blockedKeys: [{ key: 'blocked', attempts: 3, reason: 'no such account', offset: 0 }],
  });
  t.strictSame(await s.peek(), []);
  t.notOk((await first.api.nack(leaseOf(1507), { delayMs: 0 })).stale?.length);
  const retry = await s.take();
  t.strictSame(attemptsOf(retry), ['keyless#2']);
  await first.api.ack([...retry, leaseOf(1504)]);
  await first.kill('SIGKILL');

  const { api } = await startAfter(2 * 3_600_000);
  s = sceneOn(api, SUBSCRIPTION);
  t.strictSame(attemptsOf(await s.receive(2)), ['delayed0#2', 'delayed1#1']);
  await api.ack(leaseOf(1505));
  t.strictSame(idsOf(await s.receive(1)), ['leased2']);
  await s.admin('POST', '/resume');
  t.equal(
    idsOf(await s.receive(1502)).join(),
    range(1502)
      .map((at) => `blocked${at}`)
      .join(),
  );
  t.has(await s.admin('GET'), { backlog: 0 });
});
