import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { pack, unpack } from 'msgpackr';
import { findNatsServer } from '../../scripts/cluster/nats-binary.js';
import { startNatsServer } from '../../scripts/cluster/nats-servers.js';
import { scratchFolder } from '../support/folders.js';

/** A folder's files, as one. */
export function packFolder(folder) {
  const files = readdirSync(folder, { recursive: true })
    .filter((name) => statSync(join(folder, name)).isFile())
    .map((name) => [name, readFileSync(join(folder, name))]);
  return gzipSync(pack(files), { level: 9 });
}

/** One server that syncs each write, on an empty store or on one that `packFolder` kept. */
export async function startSyncedNats(packed) {
  const [store, config] = [scratchFolder(), join(scratchFolder(), 'nats.conf')];
  for (const [name, bytes] of packed ? unpack(gunzipSync(packed)) : []) {
    mkdirSync(dirname(join(store, name)), { recursive: true });
    writeFileSync(join(store, name), bytes);
  }
  writeFileSync(config, `jetstream { store_dir: "${store}", sync_interval: always }`);
  return Object.assign(await startNatsServer(findNatsServer(), ['--config', config]), { store });
}
