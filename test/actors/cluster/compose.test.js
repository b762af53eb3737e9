import { readFileSync } from 'node:fs';
import t from 'tap';
import { parse } from 'yaml';
import { startCompose } from '../../../scripts/cluster/compose.js';
import { ADMIN_TOKEN, Api, event } from '../../support/api.js';
import { settled } from '../../support/cluster.js';
import { scratchFolder } from '../../support/folders.js';
import { statusUnder } from '../../support/hosts.js';
import { requireNats } from '../../support/nats.js';

const natsCommand = requireNats(t);

// As local processes the nodes listen on loopback, where they would be open in any case.
t.test('the nodes are open, and published only on loopback', async (t) => {
  const file = readFileSync(new URL('../../../docker-compose.yml', import.meta.url), 'utf8');
  const services = Object.values(parse(file, { merge: true }).services);
  for (const { command } of services.filter(({ build }) => build)) t.ok(command.includes('--open'));
  for (const port of services.flatMap(({ ports = [] }) => ports)) t.match(port, /^127\.0\.0\.1:/);
});

t.test('the commands and config files of docker-compose.yml make one durable mesh', async (t) => {
  const environment = { ACTORMESH_SECURITY_GATE_ADMIN_TOKEN: ADMIN_TOKEN };
  const compose = await startCompose({
    natsCommand,
    folder: scratchFolder(),
    environment,
    anyPorts: true,
  });
  t.teardown(compose.stop);
  const nodes = compose.nodes.map(({ id, url }) => ({ id, api: new Api(url) }));
  t.strictSame(
    (await settled(nodes)).nodes.map(({ id }) => id),
    ['node-1', 'node-2', 'node-3'],
  );

  await nodes[0].api.publish('orders', event(1));
  await nodes[1].api.subscribe('reader', 'orders');
  t.strictSame((await nodes[2].api.receive('reader', 1))[0].event, event(1));

  for (const { id, api } of nodes) {
    const statusOf = async (host) =>
      (await statusUnder(host, new URL(api.url).port, 'GET', '/a2a/agents')).status;
    t.strictSame([await statusOf(`${id}:10105`), await statusOf('evil.example')], [200, 403]);
  }

  for (const { monitorUrl } of compose.servers) {
    const report = await (await fetch(`${monitorUrl}/jsz?streams=true&config=true`)).json();
    t.equal(report.config.sync_always, true);
    const replicas = report.account_details[0].stream_detail.map(
      ({ config }) => config.num_replicas,
    );
    t.strictSame(replicas, [3, 3, 3, 3, 3, 3]);
  }
});
