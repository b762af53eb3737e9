import t from 'tap';
import { Nats } from '../../../dist/src/transport/nats/connection.js';
import { startNatsServer } from '../../../scripts/cluster/nats-servers.js';
import { NatsProxy } from '../../chaos/nats-proxy.js';
import { requireNats } from '../../support/nats.js';
import { eventually } from '../../support/wait.js';

const server = await startNatsServer(requireNats(t), []);
t.teardown(() => server.kill());

const logger = { debug() {}, info() {}, warn() {}, error() {} };

async function connectByProxy(t) {
  const proxy = await NatsProxy.start(t, [server]);
  const nats = await Nats.connect({ servers: proxy.urls, cluster: 'c', tls: {} }, logger, Infinity);
  t.teardown(() => nats.close());
  return { proxy, nats };
}

t.test('a dial that timed out leaves no socket behind', async (t) => {
  const { proxy, nats } = await connectByProxy(t);
  let isHeard = false;
  nats.subscribe('echo', () => (isHeard = true));
  proxy.cut(['in']);
  await eventually(() => proxy.dials >= 3);
  proxy.cut([]);
  await eventually(() => nats.publish('echo', new Uint8Array()) ?? isHeard);
  await nats.close();
  await t.resolves(eventually(() => proxy.connections === 0));
});

t.test('a silent connection is given up even when it cannot be flushed', async (t) => {
  const { proxy, nats } = await connectByProxy(t);
  proxy.cut(['in', 'out']);
  // More than the system's socket buffers take.
  for (let count = 0; count < 32; count++) nats.publish('void', new Uint8Array(nats.maxPayload));
  await t.resolves(eventually(() => nats.outages > 0));
});
