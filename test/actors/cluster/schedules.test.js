import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { storedIds } from '../../ingress/support.js';
import { event } from '../../support/api.js';
import { persist, settled, spawnNodes } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';
import { eventually } from '../../support/wait.js';
import { HOUR_MS, schedulesOf, timeIn, untilFired } from '../topics/schedule/support.js';

const { urls } = await startNats(t);
const { nodes } = await spawnNodes(t, { urls, count: 2 });

t.test('a node that is deposed while events fall due repeats and revives none', async (t) => {
  const [paused, other] = nodes;
  const ids = range(3000).map(String);
  const names = range(16).map((index) => `n${index}`);
  const { put, cancel } = schedulesOf(other.api, 't');
  for (const name of names) await put(name, { event: event(name), delayMs: HOUR_MS });
  await other.api.subscribe('c', 't');
  const events = ids.map((id) => event(id, { data: 'x'.repeat(2000) }));
  await paused.api.publish('t', events, { deliverAt: timeIn(500) });
  await other.api.receive('c', 1);

  paused.child.kill('SIGSTOP');
  try {
    await settled([other]);
    for (const name of names) await persist(() => cancel(name));
    await untilFired(other.api, 't');
  } finally {
    paused.child.kill('SIGCONT');
  }
  for (const name of names)
    await t.rejects(
      persist(() => schedulesOf(paused.api, 't').get(name)),
      { status: 404 },
    );
  await settled(nodes);
  const stored = await eventually(() => storedIds(paused.api, 't').catch(() => false));
  t.strictSame(stored.sort(), ids.sort());
});
