import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { scratchFolder } from '../support/folders.js';

/**
 * A data folder that release 0.1.0 wrote behind a gate, in the tenant acme. It has three webhooks
 * to OLD_URL, each with its topic's name as its clientId: `short`, by shop, with OLD_SECRET;
 * `by-jwt`, by the JWT of `service`; and `left`, by shop, which then unsubscribed. Shop has also
 * registered the agent `helper`, to whose inbox billing has subscribed as `spy`.
 */
export function folderWithOwners() {
  const data = scratchFolder();
  const kept = readFileSync(new URL('data/owners-0.1.0.mdb.gz', import.meta.url));
  writeFileSync(join(data, 'mesh.mdb'), gunzipSync(kept));
  return data;
}

export const OLD_URL = 'http://127.0.0.1:9/hook';
export const OLD_SECRET = `whsec_${Buffer.from('too short').toString('base64')}`;
