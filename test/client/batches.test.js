import { setTimeout as sleep } from 'node:timers/promises';
import { DeadLetter, GiveBack } from 'actormesh/client';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import {
  byKey,
  clientOf,
  drained,
  gate,
  numbered,
  pauseUntilTakenBack,
  relayTo,
} from './support.js';

const { api } = await startMesh(t, { workers: 1 });
const keyed = (count, keys) => range(count).map((n) => numbered(n, `k${n % keys}`));
const eventsOf = (deliveries) => deliveries.map(({ raw }) => JSON.parse(raw));

t.test('a failed event takes the later ones of its key out of the queue', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await mesh.publishBatch('failing', keyed(40, 1));
  const seen = [];
  const options = { topic: 'failing', group: 'g', batchSize: 10, backoffMs: 1, lingerMs: 20 };
  const consumer = await mesh.consumeBatches(options, (deliveries) => {
    const events = eventsOf(deliveries);
    t.ok(events.length <= 10);
    if (events[0].data === 0 && deliveries[0].attempt === 1) throw new Error('not yet');
    seen.push(...events.filter(({ data }) => data !== 15));
    const index = events.findIndex(({ data }) => data === 15);
    return index < 0 ? [] : [{ index, error: new DeadLetter('bad') }];
  });
  t.match(await drained(api, consumer), { deadLettered: 1 });
  t.strictSame(
    seen.map(({ data }) => data),
    range(40).toSpliced(15, 1),
  );
});

t.test('what is given back uses no attempt', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await mesh.publish('back', numbered(1));
  const attempts = [];
  const consumer = await mesh.consume({ topic: 'back', group: 'g' }, (_, { attempt }) => {
    if (attempts.push(attempt) < 4) throw new GiveBack();
  });
  await drained(api, consumer);
  t.strictSame(attempts, [1, 1, 1, 1]);
});

t.test('a connection that is lost during a batch keeps each key in order', async (t) => {
  const relay = await relayTo(t, api.url);
  const { mesh, errors } = clientOf(t, relay.url);
  const events = keyed(300, 3);
  await mesh.publishBatch('cut', events);
  const [seen, written] = [[], gate(t)];
  const options = { topic: 'cut', group: 'g', batchSize: 50, backoffMs: 1 };
  const consumer = await mesh.consumeBatches(options, (deliveries) => {
    seen.push(...eventsOf(deliveries));
    return written;
  });
  await eventually(() => seen.length > 0);
  relay.cut();
  await eventually(() => errors.length > 0);
  written.open();
  await drained(api, consumer);
  t.strictSame(byKey(seen), byKey(events));
});

/** Of four events of a key, two are in the handler when the server takes all of them back. */
async function queuedBatchIsDropped(t, topic, sentTogether) {
  let isStalled = true;
  const delays = ({ type }) => isStalled && type === 'extend';
  const { mesh, sentOf, sendDelayed } = clientOf(t, api.url, { delays, lagMs: 250 });
  // Several partitions would share the window, and the first delivery could be one event.
  await api.admin('PUT', `/topics/${topic}`, { partitions: 1 });
  const events = keyed(4, 1);
  await mesh.publishBatch(topic, events.splice(0, sentTogether));
  const [seen, written] = [[], gate(t)];
  const options = { topic, group: 'g', batchSize: 2, ackTimeoutMs: 2000, backoffMs: 0 };
  const consumer = await mesh.consumeBatches(options, (deliveries) => {
    seen.push(...eventsOf(deliveries).map(({ data }) => data));
    return written;
  });
  await eventually(() => sentOf('extend').length > 0);
  if (events.length > 0) await mesh.publishBatch(topic, events);
  const { backlog, resume } = await pauseUntilTakenBack(api, consumer);
  isStalled = false;
  written.open();
  await eventually(async () => (await backlog()) < 4);
  t.strictSame(seen, [0, 1]);
  sendDelayed();
  await resume();
  await drained(api, consumer);
  t.strictSame(seen, [0, 1, 2, 3]);
}

t.test('a queued batch that was taken back does not run, though it came late', (t) =>
  queuedBatchIsDropped(t, 'late', 4),
);

t.test('nor does one whose own lease is still young', (t) => queuedBatchIsDropped(t, 'young', 2));

t.test('a handler that stops its consumer still has its batch acked', async (t) => {
  const { mesh } = clientOf(t, api.url);
  const consumer = await mesh.consumeBatches({ topic: 'last', group: 'g' }, () => {
    void consumer.stop();
    return sleep(100);
  });
  await mesh.publish('last', numbered(1));
  await consumer.stopped;
  t.match(await api.admin('GET', `/subscriptions/${consumer.subscriptionId}`), { backlog: 0 });
});

t.test('large events make small batches', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await mesh.publishBatch(
    'large',
    range(30).map(() => numbered('x'.repeat(1_000_000))),
  );
  const sizes = [];
  const options = { topic: 'large', group: 'g', lingerMs: 500 };
  await drained(
    api,
    await mesh.consumeBatches(options, (deliveries) => sizes.push(deliveries.length)),
  );
  t.ok(Math.max(...sizes) <= 9, sizes.join());
});
