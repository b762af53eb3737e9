import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { eventually } from '../support/wait.js';
import { clientOf, gate, numbered, testMeshOf } from './support.js';

const MINUTE_MS = 60_000;
const { mesh, client, api } = await testMeshOf(t, { handlerWaitMs: 100 });
const rateLimit = { perSecond: 1 / 60 };

for (const way of ['consume', 'consumeBatches']) {
  t.test(`${way}: limited events do not pile up behind a slow handler`, async (t) => {
    const topic = `limited-${way}`;
    const slow = gate(t);
    let started = 0;
    await client.publishBatch(
      topic,
      range(9).map((n) => numbered(n, 'k')),
    );
    await client[way]({ topic, group: topic, rateLimit }, (given) => {
      started += [given].flat().length;
      return slow;
    });
    await mesh.advance(5.5 * MINUTE_MS);
    slow.open();
    await mesh.idle();
    t.equal(started, 2);
    await mesh.advance(3.5 * MINUTE_MS);
    t.equal(started, 5);
  });
}

t.test('a consumer keeps to a limit that another has set', async (t) => {
  const { mesh: own, sentOf } = clientOf(t, mesh.url);
  await api.subscribe('first', 'capped', { group: 'capped', concurrencyLimit: { max: 50 } });
  await client.publishBatch(
    'capped',
    range(30).map((n) => numbered(n)),
  );
  await own.consume({ topic: 'capped', group: 'capped', concurrency: 4 }, () => {});
  await mesh.idle();
  t.strictSame(
    sentOf('credit').map(({ window }) => window),
    [4],
  );
});

t.test("under fairBy, little of one tenant's backlog is in front of another's event", async (t) => {
  const pause = gate(t);
  const tenants = [];
  await client.publishBatch(
    'shared',
    range(200).map((n) => ({ ...numbered(n, `k${n}`), tenant: 'big' })),
  );
  await client.consume(
    { topic: 'shared', group: 'shared', fairBy: 'tenant', concurrency: 1 },
    ({ tenant }) => (tenants.push(tenant) === 100 ? pause : undefined),
  );
  await eventually(() => tenants.length === 100);
  await client.publish('shared', { ...numbered(0), tenant: 'small' });
  pause.open();
  await mesh.idle();
  t.ok(tenants.indexOf('small') < 130, `it is number ${tenants.indexOf('small')}`);
});
