import t from 'tap';
import { Rig } from './rig.js';

t.test('a stored filter over the cost limit reports the event that it skips', async (t) => {
  const filters = [{ sql: `LENGTH(CONCAT(${'subject,'.repeat(2000)}'')) > 0` }];
  const rig = await new Rig({ filters, ordering: 'none' }).start();
  const hasReport = async () => (await rig.report()).limitsReached.includes('costlyFilter');
  await rig.ask(...rig.append([{ subject: 'a' }]));
  t.strictSame([await rig.take(), await hasReport()], [[[0, 1]], false]);
  await rig.ask(...rig.append([{ subject: 'a'.repeat(100_000) }, { subject: 'b' }]));
  rig.nowMs += 10;
  t.strictSame([await rig.take(), await hasReport()], [[[2, 1]], true]);
  t.ok(rig.logged.some(({ limit }) => limit === 'costlyFilter'));
});
