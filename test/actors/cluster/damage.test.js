import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'nats';
import t from 'tap';
import { tokenOf } from '../../../dist/src/storage/jetstream/layout.js';
import { startSyncedNats } from '../../compat/nats-store.js';
import { startMesh } from '../../support/mesh.js';
import { requireNats } from '../../support/nats.js';

requireNats(t);
const nats = await startSyncedNats();
const client = await connect({ servers: nats.url, maxReconnectAttempts: -1 });
const { streams } = await client.jetstreamManager();
t.teardown(() => client.close().then(() => nats.kill()));

const startNode = (t, cluster) =>
  startMesh(t, {
    nats: nats.url,
    workers: 1,
    runtime: { graceMs: 600 },
    storage: { nats: { cluster, streams: 1 } },
  });
const refused = (t, cluster, message) =>
  t.rejects(startNode(t, cluster), { code: 'RECORD_UNREADABLE', message });

/** Leaves a stopped mesh, and resolves to the message of its one subscription. */
async function leaveSubscription(t, cluster) {
  const { api, server } = await startNode(t, cluster);
  const id = await api.subscribe('reader', 'orders');
  await server.close();
  const subject = `actormesh.${cluster}.meta.${tokenOf(`subscription/default/${id}`)}`;
  return streams.getMessage(`actormesh_${cluster}_meta`, { last_by_subj: subject });
}

function flipLast(bytes, text) {
  const copy = Buffer.from(bytes);
  if (copy.includes(text)) copy[copy.lastIndexOf(text)] ^= 1;
  return copy;
}

const [changed, dropped] = await Promise.all(
  ['changed', 'dropped', 'rotten'].map((cluster) => leaveSubscription(t, cluster)),
);

t.test('a node does not start with a definition that has a flipped bit', async (t) => {
  await client.jetstream().publish(changed.subject, flipLast(changed.data, 'ackTimeoutMs'));
  await refused(t, 'changed', /actormesh_changed_meta: .* does not match its checksum; restore/);
});

t.test('or without one that NATS has dropped', async (t) => {
  await streams.deleteMessage('actormesh_dropped_meta', dropped.seq, false);
  await refused(t, 'dropped', /actormesh_dropped_meta is damaged: it has lost 1 of/);
});

t.test("or that NATS skips, since it is damaged on the server's disk", async (t) => {
  await nats.kill('SIGTERM');
  const folder = join(nats.store, 'jetstream/$G/streams/actormesh_rotten_meta/msgs');
  for (const name of readdirSync(folder).filter((own) => own.endsWith('.blk')))
    writeFileSync(join(folder, name), flipLast(readFileSync(join(folder, name)), 'ackTimeoutMs'));
  nats.start();
  await nats.healthy();
  await refused(t, 'rotten', /actormesh_rotten_meta is damaged: it has lost 1 of/);
});
