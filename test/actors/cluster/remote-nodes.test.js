import t from 'tap';
import { HeartbeatMembership } from '../../../dist/src/actors/cluster/heartbeats.js';
import { RemoteNodes } from '../../../dist/src/actors/cluster/remote-nodes.js';
import { deferred } from '../../../dist/src/lib/async.js';
import { systemClock as clock } from '../../../dist/src/lib/clock.js';
import { range } from '../../../dist/src/lib/collections.js';
import { BusLinks } from '../../../dist/src/transport/bus-links.js';
import { Nats } from '../../../dist/src/transport/nats/connection.js';
import { startNatsServer } from '../../../scripts/cluster/nats-servers.js';
import { persist } from '../../support/cluster.js';
import { requireNats } from '../../support/nats.js';
import { eventually } from '../../support/wait.js';

const server = await startNatsServer(requireNats(t), []);
t.teardown(() => server.kill());

const logger = { debug() {}, info() {}, warn() {}, error() {} };
const connect = () =>
  Nats.connect({ servers: [server.url], cluster: 'c', tls: {} }, logger, Infinity);

/** It answers a query with its question. While `isSilent` is set, it sends no heartbeats. */
async function startNode(t, id, graceMs) {
  const bus = await connect();
  const node = { processId: clock.randomId(), isSilent: false, held: deferred() };
  const publish = bus.publish.bind(bus);
  bus.publish = (subject, bytes) =>
    (node.isSilent && subject === 'heartbeat') || publish(subject, bytes);
  const self = { id, processId: node.processId, workers: 1 };
  const membership = new HeartbeatMembership({ self, bus, clock, logger, graceMs });
  const query = (name, question) => (name === 'held' ? node.held.promise : question);
  const remote = new RemoteNodes(bus, membership, { query }, logger);
  t.teardown(() => membership.leave().then(() => bus.close()));
  const peerOf = (other) => remote.peerOf(other.processId);
  const knows = (other) => membership.members().some((own) => own.processId === other.processId);
  const ask = (other, ...args) => peerOf(other).call('query', ...args);
  return Object.assign(node, { peerOf, knows, ask });
}

t.test('a node that is long gone is forgotten, and may still come back', async (t) => {
  const [a, b] = await Promise.all([startNode(t, 'a', 30), startNode(t, 'b', 600)]);
  await eventually(() => a.knows(b));
  const first = a.peerOf(b);
  for (const count of range(3)) await persist(() => a.ask(b, 'echo', count));
  const unanswered = Promise.allSettled(range(20).map(() => a.ask(b, 'held')));

  b.isSilent = true;
  await unanswered;
  await eventually(() => a.peerOf(b) !== first, 'b to be forgotten');
  b.isSilent = false;
  for (const count of range(3)) t.equal(await persist(() => a.ask(b, 'echo', count)), count);
  b.held.resolve('late');
  t.equal(await persist(() => a.ask(b, 'echo', 'own')), 'own', 'a late answer is dropped');
  t.equal(await persist(() => b.ask(a, 'echo', 'back')), 'back');
});

t.test('only the node that was forgotten is told of a loss', async (t) => {
  const bus = await connect();
  t.teardown(() => bus.close());
  const [a, b, c] = range(3).map(() => {
    const node = { id: clock.randomId(), to: new Map(), heard: [] };
    node.links = new BusLinks(bus, node.id, (other, link) => {
      node.to.set(other, link);
      link.listen(([, , text]) => node.heard.push(text));
      link.onLoss(() => node.heard.push('loss'));
    });
    return node;
  });
  async function tell(other, text) {
    a.links.open(other.id);
    a.to.get(other.id).send(['result', 1, text]);
    await eventually(() => other.heard.includes(text));
  }
  await tell(b, 'before');
  a.links.forget(b.id);
  await tell(b, 'after');
  await tell(c, 'first');
  t.strictSame(b.heard, ['before', 'loss', 'after']);
  t.strictSame(c.heard, ['first']);
});
