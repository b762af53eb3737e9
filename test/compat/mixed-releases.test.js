import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { open } from 'lmdb';
import { unpack } from 'msgpackr';
import { connect } from 'nats';
import t from 'tap';
import { settled } from '../support/cluster.js';
import { scratchFolder } from '../support/folders.js';
import { startMesh } from '../support/mesh.js';
import { requireNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';
import { startSyncedNats } from './nats-store.js';

requireNats(t);
const kept = (extension) =>
  readFileSync(new URL(`data/0.1.0-cluster.${extension}`, import.meta.url));
const META = 'actormesh_default_meta';
/** As a node of 0.1.0 sends it. */
const OLD_BEAT = {
  ...{ id: 'old', boot: '0123456789abcdef', workers: 1, version: '0.1.0' },
  ...{ formats: { wire: [1], storage: [1] }, state: 'active', outages: 0 },
};

const nats = await startSyncedNats(kept('nats.gz'));
const client = await connect({ servers: nats.url });
const { streams } = await client.jetstreamManager();
t.teardown(() => client.close().then(() => nats.kill()));
const data = scratchFolder();
writeFileSync(join(data, 'mesh.mdb'), gunzipSync(kept('mdb.gz')));

const startNode = (t, options) =>
  startMesh(t, {
    nats: nats.url,
    nodeId: 'new',
    workers: 1,
    runtime: { graceMs: 600 },
    ...options,
  });
const allStreams = () => streams.list().next();
const layouts = async () => [
  ...new Set((await allStreams()).map(({ config }) => config.metadata.actormesh_layout)),
];
const sequences = async () => (await allStreams()).map(({ state }) => state.last_seq);

function beatAsOldNode(t) {
  const beat = () => client.publish('actormesh.default.heartbeat', JSON.stringify(OLD_BEAT));
  const timer = setInterval(beat, 100);
  t.teardown(() => clearInterval(timer));
}

t.test('while an old node runs, a new one refuses to start and changes nothing', async (t) => {
  const before = await sequences();
  beatAsOldNode(t);
  const refusal = {
    code: 'CANNOT_JOIN',
    message: /^node old runs another release.*stop all nodes/,
  };
  await Promise.all([t.rejects(startNode(t, { data }), refusal), t.rejects(startNode(t), refusal)]);
  t.strictSame([await layouts(), await sequences()], [['1'], before]);
  t.ok(readFileSync(join(data, 'mesh.mdb')).equals(gunzipSync(kept('mdb.gz'))), 'its folder');
});

t.test('after the upgrade, all that an old node reads first has a later version', async (t) => {
  const node = await startNode(t, { data });
  t.strictSame(await layouts(), ['2']);
  const { state } = await streams.info(META, { subjects_filter: '>' });
  const messages = await Promise.all(
    Object.keys(state.subjects).map((subject) =>
      streams.getMessage(META, { last_by_subj: subject }),
    ),
  );
  const entries = messages
    .filter((message) => message.data.length > 0)
    .map((message) => unpack(message.data));
  t.strictSame(
    [...new Set(entries.flatMap((entry) => [entry[0], unpack(entry[3].value)[0]]))],
    [2],
  );

  beatAsOldNode(t);
  await eventually(() => node.logs.some(({ msg }) => /a node of another release/.test(msg)));
  t.match((await settled([{ id: 'new', api: node.api }])).nodes, { length: 1 }, 'it is no member');

  await node.server.close();
  const file = open({ path: join(data, 'mesh.mdb'), noSubdir: true, readOnly: true });
  t.equal(file.openDB({ name: 'system' }).get('layout'), 2);
  await file.close();
});
