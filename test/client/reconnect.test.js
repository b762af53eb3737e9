import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { event } from '../support/api.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';
import { byKey, clientOf, drained, gate, numbered, relayTo, stored } from './support.js';

const { api } = await spawnMesh(t);

t.test('acks that were never confirmed are sent again, before any new delivery', async (t) => {
  const relay = await relayTo(t, api.url);
  let isLosing = true;
  const delays = ({ type }) => isLosing && type === 'ack';
  const { mesh, sentOf } = clientOf(t, relay.url, { delays });
  await mesh.publishBatch('reacked', [numbered(0, 'k'), numbered(1, 'k')]);
  const calls = [];
  const options = { topic: 'reacked', group: 'g', backoffMs: 0 };
  const consumer = await mesh.consume(options, ({ data }) => void calls.push(data));
  await eventually(() => sentOf('ack').flatMap(({ deliveryIds }) => deliveryIds).length === 2);
  isLosing = false;
  relay.cut();
  await mesh.publish('reacked', numbered(2, 'k'));
  await drained(api, consumer);
  t.strictSame(calls, [0, 1, 2]);
});

for (const fault of ['cut', 'goSilent']) {
  t.test(`a key stays serial across a reconnect: ${fault}`, async (t) => {
    const relay = await relayTo(t, api.url);
    const { mesh } = clientOf(t, relay.url, { heartbeatMs: 400 });
    const direct = clientOf(t, api.url).mesh;
    await direct.publishBatch(fault, [numbered(0, 'k'), numbered(1, 'k'), numbered(2, 'k')]);
    const running = gate(t);
    const calls = [];
    const options = { topic: fault, group: 'g', backoffMs: 0, ackTimeoutMs: 600_000 };
    const consumer = await mesh.consume(options, async ({ data }) => {
      calls.push(data);
      if (data === 0) await running;
    });
    await eventually(() => calls.length === 1);
    relay[fault]();
    // The old connection may swallow a marker, so more follow until one arrives.
    let markers = 0;
    await eventually(async () => {
      if (markers < 100) await direct.publish(fault, numbered('marker', `marker-${markers++}`));
      return calls.includes('marker');
    });
    const ofKey = () => calls.filter((data) => data !== 'marker');
    t.strictSame(ofKey(), [0]);
    // Or the server would go on feeding the silent connection, for a minute.
    relay.cut();
    running.open();
    await eventually(() => calls.includes(2));
    t.strictSame(ofKey(), [0, 1, 2]);
    await consumer.stop();
  });
}

t.test(
  'through a stop and two kills, each event is stored once and handled in order',
  async (t) => {
    let server = await spawnMesh(t);
    const { mesh } = clientOf(t, server.url);
    const events = range(8000).map((n) => numbered(n, `k${n % 20}`));
    const handled = new Map();
    const attempts = new Set();
    const consumer = await mesh.consume({ topic: 'rough', group: 'g' }, (event, { attempt }) => {
      handled.set(event.id, event);
      attempts.add(attempt);
    });

    let confirmed = 0;
    const queue = events.values();
    const publishing = range(200).map(async () => {
      for (const event of queue) await mesh.publish('rough', event).then(() => confirmed++);
    });
    for (const signal of ['SIGKILL', 'SIGTERM', 'SIGKILL']) {
      const target = Math.min(events.length, confirmed + 1000);
      await eventually(() => confirmed >= target);
      await server.kill(signal);
      server = await spawnMesh(t, { data: server.data, port: server.port });
    }
    await Promise.all(publishing);

    t.match(await drained(server.api, consumer), { deadLettered: 0 });
    t.strictSame(byKey(handled.values()), byKey(events));
    t.strictSame(byKey(await stored(server.api, 'rough')), byKey(events));
    t.strictSame([...attempts], [1]);
    await mesh.close();
  },
);

t.test('a stop gives up on a mesh that is gone, and says so', async (t) => {
  const server = await spawnMesh(t);
  const { mesh, errors } = clientOf(t, server.url, { retryForMs: 3000 });
  await server.api.publish('gone', event(0));
  const running = gate(t);
  let hasStarted = false;
  await mesh.consume({ topic: 'gone', clientId: 'c' }, () => {
    hasStarted = true;
    return running;
  });
  await eventually(() => hasStarted);
  await server.kill();
  running.open();
  await mesh.close();
  t.ok(errors.some(({ message }) => message.startsWith('stopped with acks unconfirmed')));
});
