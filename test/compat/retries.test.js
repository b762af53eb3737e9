import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { event } from '../support/api.js';
import { clockAhead } from '../support/clock.js';
import { scratchFolder } from '../support/folders.js';
import { spawnMesh } from '../support/process.js';

// Version 0.1.0 stored the events a and b in the topic and in the lite topic, and a poll took a.
const KEPT = new URL('data/retries-0.1.0.mdb.gz', import.meta.url);
const WRITTEN_AT_MS = 1_798_889_639_555;
const LITE = 'topic=parent&lite=l';

t.test('the deduplication window and a lite position of 0.1.0 are kept', async (t) => {
  const data = scratchFolder();
  writeFileSync(join(data, 'mesh.mdb'), gunzipSync(readFileSync(KEPT)));
  const { api } = await spawnMesh(t, { data, nodeArgs: clockAhead(WRITTEN_AT_MS - Date.now()) });
  t.has(await api.publish('orders', event('b')), { offset: 1, duplicate: true });
  for (const id of ['a', 'c']) await api.ok('POST', `/events/lite/publish?${LITE}`, event(id));
  t.strictSame(await api.ok('GET', `/events/lite/poll?${LITE}&after=0`), [event('b'), event('c')]);
});
