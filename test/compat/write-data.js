// Keeps a data folder as this version writes it: node test/compat/write-data.js
// With --cluster, a node's folder and its NATS server's store.
import assert from 'node:assert';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { version } from '../../dist/src/server/version.js';
import { curlAgent, reply, send } from '../agents/support.js';
import { event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { packFolder, startSyncedNats } from './nats-store.js';
import { CONNECTOR, EXACT_EVENT, FRAMED, ORDER_IDS } from './contents.js';

/** Takes mail in and never hands it on, as if the server had died just then. */
function withholdingMail(storage) {
  const never = () => new Promise(() => {});
  const mailbox = new Proxy(storage.mailbox, {
    get: (real, name) => (name === 'peek' && isWithholding ? never : real[name].bind(real)),
  });
  return { ...storage, mailbox };
}

const nats = process.argv.includes('--cluster') ? await startSyncedNats() : undefined;
let isWithholding = false;
const { api, data } = await startMesh(
  { teardown() {} },
  { workers: 1, nats: nats?.url },
  { wrapStorage: withholdingMail },
);

await api.admin('PUT', '/topics/orders', { partitions: 1 });
const subscriptionId = await api.subscribe('billing', 'orders', {
  ordering: 'none',
  ackTimeoutMs: 1000,
  backoffMs: 0,
});
await api.publish(
  'orders',
  ORDER_IDS.slice(0, 4).map((id) => event(id)),
);
const [first, dead, second] = await api.receive('billing', 4, { ack: false });
await api.ack([first, second]);
await api.nack(dead, { deadLetter: true, reason: 'no such customer' });
await api.publish('orders', EXACT_EVENT);
await api.publish('orders', event('bytes', { data_base64: 'AP8=' }));
await eventually(async () => (await api.admin('GET', '/dead-letters?topic=orders')).entries.length);

await api.admin('POST', '/schemas', { id: 1, format: 'AVRO', schema: '"int"' });
await api.admin('PUT', '/topics/framed', { framing: { mode: 'confluent', format: 'AVRO' } });
await api.publish('framed', event('framed', { data_base64: FRAMED }));

const agent = await curlAgent(api, 'helper', { description: 'It helps' });
const tasks = {};
for (const state of ['completed', 'input-required']) {
  tasks[state] = await send(api, 'helper');
  assert.equal((await reply(api, await agent.next(), state, `it is ${state}`)).status, 200);
}
tasks.submitted = await send(api, 'helper', 'later');

await api.admin('POST', '/connectors', CONNECTOR);
await api.ok('POST', '/connector/offset', { connectorId: CONNECTOR.id, offset: 'row 7' });

isWithholding = true;
await api.publish('mailed', event('mailed'), { durability: 'local' });

// All that was confirmed is on disk, so this is what a crash would leave.
const name = nats ? `${version}-cluster` : version;
const kept = (extension) => new URL(`data/${name}.${extension}`, import.meta.url);
if (nats) {
  await nats.kill('SIGTERM');
  writeFileSync(kept('nats.gz'), packFolder(nats.store), { flag: 'wx' });
}
writeFileSync(kept('mdb.gz'), gzipSync(readFileSync(join(data, 'mesh.mdb')), { level: 9 }), {
  flag: 'wx',
});
writeFileSync(
  kept('json'),
  `${JSON.stringify({ writtenAtMs: Date.now(), subscriptionId, tasks }, null, 2)}\n`,
);
process.exit(0);
