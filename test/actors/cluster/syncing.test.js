import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { freePorts, startNatsServer } from '../../../scripts/cluster/nats-servers.js';
import { event } from '../../support/api.js';
import { scratchFolder } from '../../support/folders.js';
import { startMesh } from '../../support/mesh.js';
import { requireNats, startNats } from '../../support/nats.js';

const command = requireNats(t);
const [{ servers, urls }, synced, stock] = await Promise.all([
  startNats(t),
  lone('sync_interval: always'),
  lone(''),
]);
const [a, b, c] = servers.map(({ monitorUrl }) => monitorUrl);
const nobody = `127.0.0.1:${(await freePorts(1))[0]}`;

async function lone(setting) {
  const folder = scratchFolder();
  const config = join(folder, 'nats.conf');
  writeFileSync(config, `jetstream { store_dir: "${folder}"\n${setting}\n}`);
  const server = await startNatsServer(command, ['--config', config]);
  t.teardown(() => server.kill());
  return server;
}

const joinAt = (t, nats, settings) =>
  startMesh(t, { nats, workers: 1, runtime: { graceMs: 600 }, storage: { nats: settings } });
const refused = (t, nats, monitorUrls, message) =>
  t.rejects(joinAt(t, nats, { monitorUrls, startTimeoutMs: 1 }), { code: 'CANNOT_JOIN', message });

t.test('with neither setting a node exits without waiting for NATS', async (t) => {
  await t.rejects(joinAt(t, `nats://${nobody}`, {}), {
    code: 'INVALID_CONFIG',
    message: /sync_interval: always.*storage\.nats\.monitorUrls.*storage\.nats\.verifySync/,
  });
});

t.test('a server that does not sync is refused, unless the check is turned off', async (t) => {
  const named = new RegExp(`before they are on disk at ${stock.monitorUrl};.*sync_interval`);
  await refused(t, stock.url, [stock.monitorUrl], named);
  await refused(t, urls, [a, b, c, stock.monitorUrl], named);

  const { api, logs } = await joinAt(t, stock.url, { verifySync: false });
  t.match(await api.publish('t', event(1)), { status: 'accepted' });
  t.ok(logs.some(({ msg }) => /verifySync is off/.test(msg)));
});

t.test("the majority is of the cluster's own servers, each counted once", async (t) => {
  await refused(t, urls, [a], /^only 1 of 3 NATS servers/);
  await refused(t, urls, [a, `${a}/`, a], /^only 1 of 3 NATS servers/);
  await refused(t, urls, [a, synced.monitorUrl], /only 1 of 3 .* is not of the cluster/);
  await refused(t, stock.url, [a, b, c], /^no NATS server .* is not of the cluster/);
  await refused(t, urls, [a, `http://me:secret@${nobody}`], /^(?!.*secret).*ECONNREFUSED/);
  await refused(t, urls, [`${a}/varz`], /not a NATS monitoring port/);
});

t.test('a majority is enough to start', async (t) => {
  const { api, logs } = await joinAt(t, urls, { monitorUrls: [a, b, `http://${nobody}`] });
  t.match(await api.publish('t', event(1)), { status: 'accepted' });
  t.match(
    logs.find(({ msg }) => /not every NATS server/.test(msg)),
    { verified: 2, size: 3 },
  );
  await t.resolves(joinAt(t, synced.url, { monitorUrls: [synced.monitorUrl] }));
});
