import t from 'tap';
import { event } from '../support/api.js';
import { spawnMesh } from '../support/process.js';
import { eventually } from '../support/wait.js';

const EVENTS = 500;
const CLIENTS = ['poll', 'sse', 'plain', 'v1'];

t.setTimeout(120_000);

t.test('SIGTERM with a backlog and open streams uses no attempt', async (t) => {
  const first = await spawnMesh(t);
  // With one attempt, using it would show as a dead letter.
  const options = { maxAttempts: 1, ackTimeoutMs: 600_000 };
  for (const clientId of CLIENTS) {
    await first.api.subscribe(`${clientId}-last`, 'orders', options);
    await first.api.subscribe(clientId, 'orders', { ...options, maxAttempts: 6 });
  }
  await first.api.subscribe('idle', 'quiet');
  const waiting = first.api.request('GET', '/events/poll?clientId=idle&timeoutMs=60000');
  const events = Array.from({ length: EVENTS }, (_, id) =>
    event(id, { partitionkey: `k${id % 9}` }),
  );
  await first.api.publish('orders', events);

  const polled = [];
  const streams = [await first.api.sse('/events/tail?topic=orders&from=earliest')];
  for (const suffix of ['', '-last']) {
    const path = (name) => `/events/stream?clientId=${name}${suffix}`;
    const v1 = await first.api.socket(path('v1'), 'actormesh.v1');
    v1.send(JSON.stringify({ type: 'credit', window: 50 }));
    streams.push(v1, await first.api.sse(path('sse')), await first.api.socket(path('plain')));
    polled.push(...(await first.api.poll(`poll${suffix}`, { max: 50, timeoutMs: 30_000 })));
  }
  await eventually(() => streams.every(({ messages }) => messages.length > 0), 'open deliveries');

  t.equal(await first.kill('SIGTERM'), 0);
  t.has(await waiting, { status: 200, text: '[]' }, 'a waiting poll is answered');

  const { api } = await spawnMesh(t, { data: first.data });
  // The leases of a poll outlive the server. These are made to run out now.
  const deliveryIds = polled.map(({ deliveryId }) => deliveryId);
  t.strictSame(
    (await api.ok('POST', '/events/extend', { deliveryIds, ackTimeoutMs: 1 })).stale,
    [],
  );
  for (const clientId of CLIENTS) {
    const entries = await api.receive(clientId, EVENTS);
    t.strictSame(
      entries.map(({ event, attempt }) => [Number(event.id), attempt]).sort(([a], [b]) => a - b),
      events.map((_, id) => [id, 1]),
      `${clientId} gets every event as a first attempt`,
    );
  }
  const subscriptions = await api.admin('GET', '/subscriptions?topic=orders');
  const reports = await Promise.all(
    subscriptions.map(({ subscriptionId }) => api.admin('GET', `/subscriptions/${subscriptionId}`)),
  );
  t.strictSame(reports.map(({ backlog }) => backlog).sort(), [
    ...CLIENTS.map(() => 0),
    ...CLIENTS.map(() => EVENTS),
  ]);
  t.strictSame((await api.admin('GET', '/dead-letters?topic=orders')).entries, []);
});
