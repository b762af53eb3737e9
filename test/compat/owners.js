import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { scratchFolder } from '../support/folders.js';

function folderOf(name) {
  const data = scratchFolder();
  const kept = readFileSync(new URL(`data/${name}-0.1.0.mdb.gz`, import.meta.url));
  writeFileSync(join(data, 'mesh.mdb'), gunzipSync(kept));
  return data;
}

/**
 * A data folder that release 0.1.0 wrote behind a gate, in the tenant acme. It has three webhooks
 * to OLD_URL, each with its topic's name as its clientId: `short`, by shop, with OLD_SECRET;
 * `by-jwt`, by the JWT of `service`; and `left`, by shop, which then unsubscribed. Shop has also
 * registered the agent `helper`, to whose inbox billing has subscribed as `spy`.
 */
export const folderWithOwners = () => folderOf('owners');

export const OLD_URL = 'http://127.0.0.1:9/hook';
export const OLD_SECRET = `whsec_${Buffer.from('too short').toString('base64')}`;

/**
 * Another, with the agent `far`, whose URL a JWT set; the unread session `unheard`; and shop's
 * tasks for `near`. Open it without `egressAllow`, since the servers at its URLs are gone.
 */
export const folderWithAgents = () => folderOf('agents');

/** `pushed` has ended, and its receiver has failed. The others wait, `limited` for an hour. */
export const OLD_TASKS = {
  writtenAtMs: 1798890062611,
  pushed: '2934ffa4-2521-809a-8f29-ae8e0cbb6ae1',
  waiting: 'a7415599-02cf-83b4-8d8c-b5b0859583a3',
  limited: '826ee04f-6bae-80c3-8533-fce46ea9e32e',
};
