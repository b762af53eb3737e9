import { setTimeout as work } from 'node:timers/promises';
import { DeadLetter, RetryLater } from 'actormesh/client';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { byKey, clientOf, drained, gate, numbered, pauseUntilTakenBack } from './support.js';

const { api } = await startMesh(t);
const keyed = (count, keys) => range(count).map((n) => numbered(n, `k${n % keys}`));

t.test('handlers overlap up to the bound, but never within a key', async (t) => {
  const { mesh, sentOf } = clientOf(t, api.url);
  const events = keyed(300, 10);
  await mesh.publishBatch('serial', events);
  const running = [];
  const seen = [];
  let widest = 0;
  let overlaps = 0;
  const options = { topic: 'serial', group: 'g', concurrency: 4 };
  const consumer = await mesh.consume(options, async (event) => {
    if (running.includes(event.partitionkey)) overlaps++;
    widest = Math.max(widest, running.push(event.partitionkey));
    await work(1);
    running.splice(running.indexOf(event.partitionkey), 1);
    seen.push(event);
  });
  await drained(api, consumer);
  t.strictSame({ widest, overlaps }, { widest: 4, overlaps: 0 });
  t.strictSame(byKey(seen), byKey(events));
  t.strictSame(sentOf('nack'), []);
});

for (const [name, keys, quick] of [
  ['several slow keys', 3, 0],
  ['a slow key that came while the window was wide', 1, 500],
]) {
  t.test(`idle handlers get other keys behind ${name}`, async (t) => {
    const { mesh } = clientOf(t, api.url);
    const topic = `slow-keys-${keys}`;
    const done = gate(t);
    const seen = [];
    await mesh.consume({ topic, group: 'g' }, ({ partitionkey, data }) => {
      seen.push(partitionkey);
      if (!partitionkey.startsWith('slow')) return undefined;
      // The window falls once events have taken long.
      return data < 2 && quick > 0 ? work(260) : done;
    });
    for (const n of range(quick / 100)) await mesh.publishBatch(topic, keyed(100, n + 1));
    await eventually(() => seen.length === quick);
    for (const key of range(keys)) {
      await mesh.publishBatch(
        topic,
        range(100).map((n) => numbered(n, `slow${key}`)),
      );
      await eventually(() => seen.includes(`slow${key}`));
    }
    await eventually(() => seen.length === quick + 3);
    await mesh.publish(topic, numbered(0, 'other'));
    t.ok(await eventually(() => seen.includes('other')));
    done.open();
  });
}

for (const [name, ordering, key] of [
  ['keyless', 'key', undefined],
  ['unordered', 'none', 'k'],
]) {
  t.test(`${name} events run side by side`, async (t) => {
    const { mesh } = clientOf(t, api.url);
    await mesh.publishBatch(name, [numbered(0, key), numbered(1, key), numbered(2, key)]);
    const all = gate(t);
    let running = 0;
    const consumer = await mesh.consume({ topic: name, group: 'g', ordering }, () => {
      if (++running === 3) all.open();
      return all;
    });
    await drained(api, consumer);
    t.equal(running, 3);
  });
}

t.test("after a failure, its key's later events wait for the retry", async (t) => {
  const { mesh } = clientOf(t, api.url);
  const events = keyed(600, 4);
  const seen = [];
  const options = { topic: 'failing', group: 'g', backoffMs: 0 };
  const consumer = await mesh.consume(options, async (event, { attempt }) => {
    if (event.data % 23 === 0 && attempt < 3) throw new Error('not yet');
    seen.push(event);
  });
  for (const at of range(30))
    await mesh.publishBatch('failing', events.slice(20 * at, 20 * at + 20));
  t.match(await drained(api, consumer), { deadLettered: 0 });
  t.strictSame(byKey(seen), byKey(events));
});

t.test('what a handler throws decides between retry, delay and dead letter', async (t) => {
  const { mesh, sentOf } = clientOf(t, api.url);
  await mesh.publishBatch('verdicts', keyed(5, 1));
  const thrown = [new Error('boom'), new DeadLetter('hopeless'), Object.create(null)];
  const calls = [];
  const options = { topic: 'verdicts', group: 'g', maxAttempts: 2, backoffMs: 0 };
  const consumer = await mesh.consume(options, ({ data }, { attempt }) => {
    calls.push(`${data}.${attempt}`);
    if (data < 3) throw thrown[data];
    if (data === 3 && attempt === 1) throw new RetryLater(20.5);
  });
  await drained(api, consumer);
  t.strictSame(calls, ['0.1', '0.2', '1.1', '2.1', '2.2', '3.1', '3.2', '4.1']);
  t.match(sentOf('nack').at(-1), { delayMs: 21 });
  await api.subscribe('undertaker', 'verdicts_DLQ');
  t.strictSame(
    (await api.receive('undertaker', 3)).map(({ event }) => [event.dlqreason, event.dlqattempts]),
    [
      ['boom', 2],
      ['hopeless', 1],
      ['the handler failed', 2],
    ],
  );
});

t.test('running and queued events outlast their first lease', async (t) => {
  const { mesh, sentOf } = clientOf(t, api.url);
  await mesh.publishBatch('slow', keyed(2, 1));
  const calls = [];
  const options = { topic: 'slow', group: 'g', ackTimeoutMs: 3000 };
  const consumer = await mesh.consume(options, async ({ data }, { attempt }) => {
    calls.push([data, attempt]);
    await eventually(() => sentOf('extend').length >= 4);
  });
  await drained(api, consumer);
  t.strictSame(calls, [
    [0, 1],
    [1, 1],
  ]);
  t.equal(sentOf('extend')[3].deliveryIds.length, 2);
});

t.test('queued events whose lease is lost do not run, though they came late', async (t) => {
  let isStalled = true;
  const delays = ({ type }) => isStalled && type === 'extend';
  const { mesh, sendDelayed } = clientOf(t, api.url, { delays, lagMs: 250 });
  await mesh.publishBatch('lost', keyed(3, 1));
  const stalled = gate(t);
  const calls = [];
  const options = { topic: 'lost', group: 'g', ackTimeoutMs: 2000, backoffMs: 0 };
  const consumer = await mesh.consume({ ...options, concurrency: 3 }, ({ data }) => {
    calls.push(data);
    return stalled;
  });
  await eventually(() => calls.length === 1);
  const { backlog, resume } = await pauseUntilTakenBack(api, consumer);
  isStalled = false;
  stalled.open();
  await eventually(async () => (await backlog()) < 3);
  await mesh.publish('lost', numbered(3, 'k0'));
  t.strictSame(calls, [0]);
  sendDelayed();
  await resume();
  await drained(api, consumer);
  t.strictSame(calls, [0, 1, 2, 3]);
});

t.test('a busy consumer leaves the backlog to a quick one, which acks in batches', async (t) => {
  const busy = clientOf(t, api.url);
  const quick = clientOf(t, api.url);
  await busy.mesh.publishBatch('paced', keyed(5000, 5000));
  const stuck = gate(t);
  const counts = { busy: 0, quick: 0 };
  const options = { topic: 'paced', group: 'g', concurrency: 2 };
  await busy.mesh.consume(options, () => ++counts.busy && stuck);
  await eventually(() => counts.busy === 2);
  const consumer = await quick.mesh.consume(options, () => void counts.quick++);
  await eventually(() => counts.quick === 4998);
  stuck.open();
  await drained(api, consumer);
  t.strictSame(counts, { busy: 2, quick: 4998 });
  t.ok(quick.sentOf('credit').some(({ window }) => window >= 1000));
  t.ok(quick.sentOf('ack').length < 500);
});

t.test('an abort finishes and acks what runs, and gives back the rest at no cost', async (t) => {
  const { mesh, sent, errors } = clientOf(t, api.url);
  await mesh.publishBatch('aborted', keyed(5, 1));
  const stop = new AbortController();
  const running = gate(t);
  const calls = [];
  const options = { topic: 'aborted', group: 'g', signal: stop.signal };
  const consumer = await mesh.consume(options, ({ data }) => calls.push(data) && running);
  await eventually(() => calls.length === 1);
  stop.abort();
  running.open();
  await consumer.stopped;

  t.strictSame({ calls, errors }, { calls: [0], errors: [] });
  t.equal(sent.at(-1).type, 'goodbye');
  const { clientId } = consumer;
  t.strictSame(await api.ok('POST', '/events/unsubscribe', { clientId }), { removed: false });
  await api.subscribe('heir', 'aborted', { group: 'g' });
  t.strictSame(
    (await api.receive('heir', 4)).map(({ event, attempt }) => `${event.data}.${attempt}`),
    ['1.1', '2.1', '3.1', '4.1'],
  );
  await t.rejects(
    mesh.consume(options, () => {}),
    { name: 'AbortError' },
  );
});

t.test('a named client stays subscribed, and a nameless one leaves nothing behind', async (t) => {
  const { mesh } = clientOf(t, api.url);
  const named = await mesh.consume({ topic: 'names', clientId: 'named' }, () => {});
  const nameless = await mesh.consume({ topic: 'names' }, () => {});
  await mesh.close();
  await t.rejects(api.admin('GET', `/subscriptions/${nameless.subscriptionId}`), { status: 404 });
  const { clientId } = named;
  t.strictSame(await api.ok('POST', '/events/unsubscribe', { clientId }), { removed: true });
});

t.test("events of the clientId's other subscriptions are given back, not handled", async (t) => {
  const { mesh, errors } = clientOf(t, api.url);
  const subscriptionId = await api.subscribe('reused', 'theirs');
  await mesh.publish('theirs', numbered(0));
  await mesh.consume({ topic: 'ours', clientId: 'reused' }, () => t.fail('handled'));
  t.match(await eventually(() => errors[0]), { code: 'SUBSCRIPTION_CONFLICT', message: 'theirs' });
  await mesh.close();
  t.match(await api.admin('GET', `/subscriptions/${subscriptionId}`), { backlog: 1 });
});

t.test('a handler that is running at close can still publish', async (t) => {
  const { mesh } = clientOf(t, api.url);
  await mesh.publish('closing', numbered(0));
  let receipt;
  const consumer = await mesh.consume({ topic: 'closing', group: 'g' }, async () => {
    void mesh.close();
    await work(1);
    receipt = await mesh.publish('closing-out', numbered(1));
  });
  await consumer.stopped;
  t.match(receipt, { offset: 0 });
});
