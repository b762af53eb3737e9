import { connect, Defer, RetryLater } from 'actormesh/client';
import t from 'tap';
import { z } from 'zod';
import { range } from '../../dist/src/lib/collections.js';
import { clientOf, dataOf, gate, numbered, testMeshOf } from './support.js';

const HOUR_MS = 3_600_000;
const principals = [{ name: 'shop', token: 'shop-secret' }];
const token = 'shop-secret';
const { mesh, client, collect } = await testMeshOf(t, {
  token,
  startAt: '2031-03-01T00:00:00Z',
  settings: { security: { gate: { principals } } },
});
const ownClient = (t, options) => clientOf(t, mesh.url, { token, ...options });
const schemaOf = (validate) => ({ '~standard': { version: 1, vendor: 'test', validate } });

t.test('a validator refuses bad data on every way out', async (t) => {
  const orders = z.object({ items: z.array(z.object({ count: z.number() })) });
  const { mesh: own } = ownClient(t, { schemas: { orders, days: z.date() } });
  const stored = await collect('orders');
  const [good, bad] = [1, 'one'].map((count) => numbered({ items: [{ count }] }));
  const refusal = { code: 'INVALID_EVENT', message: /data\.items\.0\.count: .*expected number/ };
  await t.rejects(own.publish('orders', bad), refusal);
  await t.rejects(own.publish('orders', JSON.stringify(bad), { delayMs: 1 }), refusal);
  await t.rejects(own.publishBatch('orders', [good, bad]), { ...refusal, index: 1 });
  await t.rejects(own.request('orders', bad), refusal);
  await t.rejects(own.schedules.put('orders', 'a', { event: bad, delayMs: 1 }), refusal);
  await t.rejects(
    own.publish('days', numbered(new Date())),
    /received string/,
    'as it would arrive',
  );
  await own.consume({ topic: 'carts' }, (_, { emit }) =>
    t.throws(() => emit('orders', bad), refusal),
  );
  await own.publish('carts', bad);
  await mesh.idle();
  t.strictSame(dataOf(stored), [good.data]);
  t.throws(() => connect({ url: mesh.url, schemas: { orders: {} } }), /must be a Standard Schema/);
});

t.test('an async validator keeps the order, and one that hangs stops only its topic', async (t) => {
  const first = gate(t);
  const slow = schemaOf((value) => (value === 0 ? first.then(() => ({ value })) : { value }));
  const { mesh: own } = ownClient(t, { schemas: { slow } });
  const stored = await collect('slow');
  const all = Promise.all(range(3).map((n) => own.publish('slow', numbered(n, 'k'))));
  await own.publish('unchecked', numbered(0));
  const closed = own.close();
  first.open();
  await Promise.all([all, closed, mesh.idle()]);
  t.strictSame(dataOf(stored), [0, 1, 2]);

  const hanging = ownClient(t, { schemas: { slow: schemaOf(() => gate(t)) }, retryForMs: 20 });
  await t.rejects(hanging.mesh.publish('slow', numbered(0)), /validator of slow gave no answer/);
});

for (const way of ['consume', 'consumeBatches']) {
  t.test(
    `${way}: bad data is a dead letter, and a validator that throws is tried again`,
    async (t) => {
      const topic = `checked-${way}`;
      let isDown = true;
      const dated = z.object({ at: z.coerce.date() })['~standard'];
      const schema = schemaOf(async (data) => {
        if (isDown && data.at === 1) throw new Error('down');
        return dated.validate(data);
      });
      const { mesh: own } = ownClient(t, { schemas: { [topic]: schema } });
      const deadLetters = await collect(`${topic}_DLQ`);
      await client.publishBatch(
        topic,
        ['never', 1, 2].map((at) => numbered({ at }, 'k')),
      );
      const seen = [];
      await own[way]({ topic, group: topic }, (given) => {
        seen.push(...dataOf(way === 'consume' ? [given] : given.map(({ event }) => event)));
      });
      await mesh.idle();
      isDown = false;
      await mesh.advance(60_000);
      t.strictSame(seen, [{ at: new Date(1) }, { at: new Date(2) }]);
      t.equal(deadLetters.length, 1);
      t.match(JSON.stringify(deadLetters), /does not fit the schema of .*: data\.at: /);
    },
  );
}

t.test('a token function may be async, and is asked again if it throws or hangs', async (t) => {
  const answers = [];
  const { mesh: own, errors } = ownClient(t, {
    heartbeatMs: 200,
    token: () => (answers.shift() ?? (async () => token))(),
  });
  const fail = () => {
    throw new Error('no vault');
  };
  answers.push(fail, async () => fail());
  await own.schedules.get('tokens', 'a');
  answers.push(fail, () => new Promise(() => {}));
  t.equal((await own.publish('tokens', numbered(0))).offset, 0);
  const failed = 'the token function failed: no vault';
  t.strictSame(
    errors.slice(0, 4).map(({ message }) => message),
    [failed, failed, failed, 'the token function gave no token within 600 ms'],
  );
});

t.test(
  'delayed events share a batch whatever their delays, and arrive when they are due',
  async (t) => {
    const { mesh: own, sentOf } = ownClient(t);
    const stored = await collect('later');
    const deliverAt = new Date(mesh.now() + 2 * HOUR_MS);
    const event = { ...numbered(4, 'k'), id: 'once' };
    const receipts = await Promise.all([
      ...range(4).map((n) =>
        own.publish('later', numbered(n, 'k'), n % 2 ? { deliverAt } : { delayMs: HOUR_MS }),
      ),
      own.publishBatch('later', [event], { deliverAt }),
      own.publish('later', numbered('now', 'k')),
    ]);
    t.strictSame(
      sentOf('publish').map(({ events }) => events),
      [5, 1],
    );
    t.strictSame(receipts[1], { deliverAt: deliverAt.toISOString(), duplicate: false });
    t.strictSame(await own.publish('later', event, { deliverAt }), {
      ...receipts[1],
      duplicate: true,
    });
    await mesh.advance(HOUR_MS);
    t.strictSame(dataOf(stored), ['now', 0, 2]);
    await mesh.advance(HOUR_MS);
    t.strictSame(dataOf(stored), ['now', 0, 2, 1, 3, 4]);

    for (const bad of [
      { deliverAt: new Date(NaN) },
      { deliverAt: 'soon' },
      { delayMs: NaN },
      { delayMs: 1, deliverAt },
    ])
      await t.rejects(own.publish('later', event, bad), {
        code: 'INVALID_REQUEST',
        message: /deliverAt|delayMs/,
      });
  },
);

t.test('schedules are put, listed and cancelled by names that stay text', async (t) => {
  const { schedules } = client;
  const stored = await collect('reminders');
  const names = ['%2e', '../a', '...', 'a b?#/é'];
  const event = numbered(Uint8Array.of(1, 2));
  for (const name of names) await schedules.put('reminders', name, { event, delayMs: HOUR_MS });
  const listed = [];
  for await (const { name } of schedules.list('reminders', { pageSize: 3 })) listed.push(name);
  t.strictSame(listed, names.toSorted());
  for (const name of ['', '.', '..', '\ud800'])
    await t.rejects(schedules.get('reminders', name), { code: 'INVALID_NAME' });
  t.strictSame((await schedules.get('reminders', names[1])).event.data, event.data);

  const [, { cancelled }] = await Promise.all([
    schedules.put('reminders', 'brief', { event, at: new Date(mesh.now() + HOUR_MS) }),
    schedules.cancel('reminders', 'brief'),
  ]);
  t.ok(cancelled, 'a cancel does not overtake its put');
  t.equal(await schedules.get('reminders', 'brief'), undefined);
  t.strictSame(await schedules.cancel('reminders', 'brief'), {
    cancelled: false,
    fired: false,
    firedAt: null,
  });

  const recurring = () => schedules.put('reminders', 'daily', { event, everyMs: 24 * HOUR_MS });
  const first = await recurring();
  await mesh.advance(HOUR_MS);
  t.strictSame(await recurring(), first);
  t.equal(stored.length, names.length);
  t.match(await schedules.cancel('reminders', names[0]), { cancelled: false, fired: true });
});

t.test('Defer uses no attempt, and too long a delay is refused', async (t) => {
  const attempts = [];
  await client.consume(
    { topic: 'deferred', group: 'deferred', maxAttempts: 2 },
    (_, { attempt }) => {
      if (attempts.push(attempt) < 4) throw new Defer(HOUR_MS);
    },
  );
  await client.publish('deferred', numbered(0));
  await mesh.advance(2.5 * HOUR_MS);
  t.strictSame(attempts, [1, 1, 1]);
  t.throws(() => new Defer(NaN), /needs a number/);
  await t.rejects(client.publish('deferred', numbered(1), { delay: 1 }), /unknown option delay/);
  for (const Delay of [Defer, RetryLater])
    t.throws(() => new Delay(14 * 24 * HOUR_MS), /over the limit of 604800000 ms \(7 days\)/);
});
