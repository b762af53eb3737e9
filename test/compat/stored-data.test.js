import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { findNatsServer, NO_NATS } from '../../scripts/cluster/nats-binary.js';
import { inboxOf, reply, show } from '../agents/support.js';
import { clockAhead } from '../support/clock.js';
import { spawnNode } from '../support/cluster.js';
import { scratchFolder } from '../support/folders.js';
import { spawnMesh } from '../support/process.js';
import { CONNECTOR, EXACT_EVENT, ORDER_IDS } from './contents.js';
import { startSyncedNats } from './nats-store.js';

const KEPT = new URL('data/', import.meta.url);
const versions = readdirSync(KEPT).flatMap((name) => /^(.*)\.json$/.exec(name)?.[1] ?? []);
const idsOf = (entries) => entries.map(({ event }) => event.id);

/** Each thread's clock goes on from then, so that no retention or deadline has passed. */
const clockAt = (atMs) => clockAhead(atMs - Date.now());

async function spawnOnNats(t, store, options) {
  const nats = await startSyncedNats(readFileSync(store));
  t.teardown(() => nats.kill());
  return spawnNode(t, { id: 'upgraded', urls: [nats.url], cluster: 'default', ...options });
}

t.ok(versions.includes('0.1.0') && versions.includes('0.1.0-cluster'));

for (const version of versions) {
  const store = new URL(`${version}.nats.gz`, KEPT);
  const isCluster = existsSync(store);
  const skip = isCluster && !findNatsServer() && NO_NATS;
  t.test(`the data of ${version} opens whole`, { skip }, async (t) => {
    const { writtenAtMs, subscriptionId, tasks } = JSON.parse(
      readFileSync(new URL(`${version}.json`, KEPT), 'utf8'),
    );
    const data = scratchFolder();
    writeFileSync(
      join(data, 'mesh.mdb'),
      gunzipSync(readFileSync(new URL(`${version}.mdb.gz`, KEPT))),
    );
    const options = { data, nodeArgs: clockAt(writtenAtMs + 10_000) };
    const server = await (isCluster ? spawnOnNats(t, store, options) : spawnMesh(t, options));
    const { api } = server;
    const readAll = async (topic, count) => {
      await api.subscribe(`new-${topic}`, topic);
      return api.receive(`new-${topic}`, count);
    };

    t.match(
      await api.publish('orders', EXACT_EVENT),
      { duplicate: true, offset: 4 },
      'the deduplication window',
    );
    await api.subscribe('reader', 'orders');
    const { body, text } = await api.request('GET', '/events/poll?clientId=reader&timeoutMs=10000');
    t.strictSame(idsOf(body), ORDER_IDS, 'the log');
    t.ok(text.includes(EXACT_EVENT) && text.includes('"data_base64":"AP8="'), 'byte for byte');

    t.strictSame(
      idsOf(await api.receive('billing', 3)).sort(),
      ['bytes', 'exact', 'leased'],
      'the cursor',
    );
    t.match(await api.admin('GET', `/subscriptions/${subscriptionId}`), {
      backlog: 0,
      deadLettered: 1,
    });
    t.match((await api.admin('GET', '/dead-letters?topic=orders')).entries, [
      { reason: 'no such customer', subscriptionId, event: { id: 'dead' } },
    ]);
    await api.admin('POST', '/dead-letters/replay?topic=orders', { subscriptionId });
    t.strictSame(idsOf(await api.receive('billing', 1)), ['dead'], 'a dead letter can be replayed');

    t.strictSame(idsOf(await readAll('mailed', 1)), ['mailed'], 'the mailbox');
    t.match(await readAll('framed', 1), [{ event: { data: 21 } }], 'the schema and the framing');

    t.match(await api.ok('GET', '/a2a/agent-card?agent=helper'), {
      description: 'It helps',
      openTasks: 2,
    });
    t.match(await show(api, tasks.completed), { state: 'COMPLETED', data: 'it is completed' });
    t.match(await show(api, tasks['input-required']), { data: 'it is input-required' });
    const [{ event: dispatch, topic }] = await api.receive('helper', 1);
    t.strictSame([topic, dispatch.taskid], [inboxOf('helper'), tasks.submitted]);
    t.equal(
      (await reply(api, dispatch, 'completed', 'done')).status,
      200,
      'a waiting task can be done',
    );

    const beat = await api.admin('POST', '/connector-workers/register', { id: 'w' });
    t.match(beat.assignments, [{ definition: CONNECTOR }]);
    t.match(await api.ok('GET', `/connector/offset?connectorId=${CONNECTOR.id}`), {
      offset: 'row 7',
    });
    t.notMatch(server.stderr, /"level":[56]0/, 'no error is logged');
  });
}
