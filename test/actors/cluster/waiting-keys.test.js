import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { event } from '../../support/api.js';
import { ownerOfPartition, persist, settled, spawnNodes } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';
import { attemptsOf, idsOf } from '../topics/support.js';

const KEYS = 300;
const { urls } = await startNats(t);
const env = { ACTORMESH_RUNTIME_LIMITS_UNSETTLED_OFFSETS: '40' };
const { nodes } = await spawnNodes(t, { urls, env });
const round = (number) =>
  range(KEYS).map((key) => event(`${key}.${number}`, { partitionkey: `key ${key}` }));

t.test(
  'keys that were spilled or stepped over go on in order after their node has crashed',
  async (t) => {
    const [{ api: first }] = nodes;
    await first.admin('PUT', '/topics/jobs', { partitions: 1 });
    const id = await first.subscribe('worker', 'jobs', {
      maxAttempts: 2,
      onExhausted: 'block',
      backoffMs: 0,
    });
    await first.publish('jobs', round(0));
    for (let failures = 0; failures < 2 * KEYS;) {
      const polled = await first.poll('worker', { timeoutMs: 10_000 });
      await first.nack(polled);
      failures += polled.length;
    }
    await first.publish('jobs', [
      ...range(9).flatMap((number) => round(number + 1)),
      event('free'),
    ]);
    t.strictSame(idsOf(await first.receive('worker', 1)), ['free']);

    const owner = await ownerOfPartition(nodes, 'jobs');
    await owner.kill('SIGKILL');
    const others = nodes.filter((node) => node !== owner);
    await settled(others);
    const [{ api }] = others;
    t.has(await persist(() => api.admin('GET', `/subscriptions/${id}`)), { backlog: 10 * KEYS });
    await api.admin('POST', `/subscriptions/${id}/resume`);
    const attempts = attemptsOf(await api.receive('worker', 10 * KEYS));
    const ofKey = (key) => attempts.filter((attempt) => attempt.startsWith(`${key}.`)).join();
    t.strictSame(
      range(KEYS).filter(
        (key) =>
          ofKey(key) !==
          range(10)
            .map((number) => `${key}.${number}#1`)
            .join(),
      ),
      [],
    );
    t.has(await api.admin('GET', `/subscriptions/${id}`), { backlog: 0, unreadable: 0 });
  },
);
