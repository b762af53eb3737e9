import t from 'tap';
import { range } from '../../../../dist/src/lib/collections.js';
import { Rig } from './rig.js';

const filters = [{ sql: `LENGTH(CONCAT(${'subject,'.repeat(2000)}'')) = 2000` }];
const LONG = 'a'.repeat(100_000);

for (const [name, before] of [
  ['as it is read', 1],
  ['behind so many of its key that it is stepped over', 40],
]) {
  t.test(`an event too long for a stored filter is dead-lettered ${name}`, async (t) => {
    const rig = await new Rig({ filters }, { unsettledOffsets: 32 }).start();
    const subjects = [...range(before).map(() => 'a'), LONG, 'no', 'b'];
    await rig.ask(...rig.append(subjects.map((subject) => ({ subject, partitionkey: 'k' }))));
    const delivered = [];
    for (let pulls = 0; pulls < 200; pulls++) {
      rig.nowMs += 10;
      const leases = await rig.take();
      delivered.push(...leases.map(([offset]) => offset));
      await rig.ask(...rig.settle(leases, { kind: 'ack' }));
    }
    t.strictSame(delivered, [...range(before), before + 2]);
    t.match(await rig.report(), { deadLettered: 1, unsettled: 0 });
    t.equal(rig.mailed.length, 1);
  });
}
