import t from 'tap';
import { startMesh } from '../../../support/mesh.js';
import {
  attemptsOf,
  connect,
  HOUR_MS,
  idsOf,
  keyed,
  NO_BACKOFF,
  numbered,
  plain,
  scene,
  TRANSPORTS,
} from '../support.js';

const { api } = await startMesh(t, { runtime: { limits: { unsettledOffsets: 50 } } });

t.test('key: one response holds a key, while other keys and keyless events go on', async (t) => {
  const s = await scene(api);
  await s.publish([...keyed('a1', 'a2', 'a3', 'b1'), ...plain('x')]);
  const [a1, a2] = await s.take(2);
  t.strictSame(idsOf([a1, a2]), ['a1', 'a2']);
  t.strictSame(idsOf(await s.take()), ['b1', 'x']);
  await api.ack(a1);
  t.strictSame(await s.peek(), []);
  await api.ack(a2);
  t.strictSame(idsOf(await s.take()), ['a3']);
});

t.test('key: a failure takes back the later events at no cost, and holds them', async (t) => {
  const s = await scene(api, NO_BACKOFF);
  await s.publish(keyed('a1', 'a2', 'a3', 'a4', 'b1'));
  const [a1, a2, a3] = await s.take();
  await api.ack(a1);
  await api.nack(a2);
  t.strictSame((await api.nack(a3)).stale, [a3.deliveryId]);
  const retry = await s.take();
  t.strictSame(attemptsOf(retry), ['a2#2']);
  t.strictSame(await s.peek(), []);
  await api.ack(retry);
  t.strictSame(attemptsOf(await s.take()), ['a3#1', 'a4#1']);
});

for (const transport of TRANSPORTS) {
  t.test(`key: over ${transport} a key stays with its connection until that drops`, async (t) => {
    const s = await scene(api, NO_BACKOFF);
    const first = await connect(t, api, transport, s.name);
    await s.publish(keyed('a1'));
    await first.received(1);
    const second = await connect(t, api, transport, s.name);
    await s.publish(keyed('a2'));
    t.strictSame(idsOf(await first.received(2)), ['a1', 'a2']);
    first.drop();
    await api.ack(await second.received(1));
    t.strictSame(attemptsOf(await second.received(2)), ['a1#2', 'a2#1']);
  });
}

t.test('key: a consumer that joins a busy one gets some of its keys', async (t) => {
  const s = await scene(api, { maxInFlight: 12 });
  await s.publish(numbered(400, (index) => ({ partitionkey: `key ${index % 4}` })));
  const first = await connect(t, api, 'SSE', s.name);
  await first.received(12);
  const second = await connect(t, api, 'SSE', s.name);
  for (let acked = 0; acked < 300 && second.entries.length === 0; acked++) {
    await api.ack((await first.received(acked + 1))[acked]);
  }
  t.ok(second.entries.length > 0);
});

t.test('strict: a key has one unacked event, even on one connection', async (t) => {
  const s = await scene(api, { ordering: 'strict' });
  const consumer = await connect(t, api, 'WebSocket', s.name);
  await s.publish(keyed('a1', 'a2', 'a3', 'b1'));
  t.strictSame(idsOf(await consumer.received(2)), ['a1', 'b1']);
  await api.ack(consumer.entries[0]);
  await s.publish(plain('marker'));
  t.strictSame(idsOf(await consumer.received(4)), ['a1', 'b1', 'a2', 'marker']);
});

t.test('none: keys mean nothing, and a failure takes nothing back', async (t) => {
  const s = await scene(api, { ordering: 'none' });
  await s.publish(keyed('a1', 'a2', 'a3'));
  const [a1] = await s.take(2);
  await api.nack(a1, { delayMs: HOUR_MS });
  t.strictSame(idsOf(await s.take()), ['a3']);
  t.has(await s.admin('GET'), { inFlight: 2 });
});

t.test('a last attempt waits for its key when order is switched on under it', async (t) => {
  const s = await scene(api, { ordering: 'none', maxAttempts: 2, ...NO_BACKOFF });
  await s.publish(keyed('a1', 'a2'));
  const [a1, a2] = await s.take();
  await api.nack(a1);
  await s.admin('PUT', '', { ordering: 'key' });
  t.strictSame(await s.peek(), []);
  await api.ack(a2);
  t.strictSame(attemptsOf(await s.take()), ['a1#2']);
});

async function blockedScene() {
  const s = await scene(api, { onExhausted: 'block', maxAttempts: 2, ...NO_BACKOFF });
  await s.publish(keyed('a1', 'a2'));
  await api.nack(await s.take());
  await api.nack(await s.take(), { reason: 'no such account' });
  return s;
}

t.test('block: the key waits and is reported, while the others go on', async (t) => {
  const s = await blockedScene();
  await s.publish(keyed('b1'));
  t.strictSame(idsOf(await s.take()), ['b1']);
  const { blockedKeys, deadLettered } = await s.admin('GET');
  t.strictSame([blockedKeys.length, deadLettered], [1, 0]);
  t.has(blockedKeys[0], {
    key: 'a',
    topic: s.name,
    partition: 0,
    offset: 0,
    attempts: 2,
    reason: 'no such account',
  });
});

const WAYS_OUT = {
  'an ack': [async (s) => api.ack((await s.admin('GET')).blockedKeys), ['a2#1']],
  'a resume': [(s) => s.admin('POST', '/resume'), ['a1#1', 'a2#1']],
  'more attempts': [(s) => s.admin('PUT', '', { maxAttempts: 5 }), ['a1#3']],
  'a seek': [(s) => s.admin('POST', '/seek', { to: 'earliest' }), ['a1#1', 'a2#1']],
  'dead-lettering': [
    async (s) => {
      await s.admin('PUT', '', { onExhausted: 'deadLetter' });
      await s.dead(1);
    },
    ['a2#1'],
  ],
};

for (const [way, [act, expected]] of Object.entries(WAYS_OUT)) {
  t.test(`block: ${way} lets the key move on`, async (t) => {
    const s = await blockedScene();
    await act(s);
    t.strictSame(attemptsOf(await s.take()), expected);
    t.strictSame((await s.admin('GET')).blockedKeys, []);
  });
}
