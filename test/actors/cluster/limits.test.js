import t from 'tap';
import { ownerOfPartition, persist, settled, spawnNodes } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';
import { numbered } from '../topics/support.js';

const { urls } = await startNats(t);
const { nodes } = await spawnNodes(t, { urls });

t.test('limits hold over all nodes, and across the loss of one', async (t) => {
  const [{ api: first }] = nodes;
  await first.admin('PUT', '/topics/calls', { partitions: 8 });
  const options = {
    concurrencyLimit: { max: 2, by: 'tenant' },
    rateLimit: { perSecond: 1 / 3600, burst: 6 },
    ackTimeoutMs: 3_600_000,
  };
  await first.subscribe('caller', 'calls', options);
  await first.publish(
    'calls',
    numbered(100, (at) => ({ tenant: at < 90 ? 'a' : 'b' })),
  );
  /** What pollers on all these nodes get at once, if they expect so many. */
  async function pollAll(live, count) {
    const entries = [];
    do {
      const polls = live.map(({ api }) => persist(() => api.poll('caller', { timeoutMs: 200 })));
      entries.push(...(await Promise.all(polls)).flat());
    } while (entries.length < count);
    return entries;
  }
  const open = await pollAll(nodes, 4);
  t.equal(
    open
      .map(({ event }) => event.tenant)
      .sort()
      .join(''),
    'aabb',
  );

  const owner = await ownerOfPartition(nodes, 'calls');
  await owner.kill('SIGKILL');
  const others = nodes.filter((node) => node !== owner);
  await settled(others);
  t.strictSame(await pollAll(others, 0), []);
  await persist(() => others[0].api.ack(open));
  t.equal((await pollAll(others, 2)).length, 2, 'the burst has two left');
  t.strictSame(await pollAll(others, 0), []);
});
