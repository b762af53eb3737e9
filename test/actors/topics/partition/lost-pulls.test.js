import t from 'tap';
import { connection, Rig } from './rig.js';

const response = (id) => ({ ...connection(id, 'poller'), account: 'poll', isConnection: false });

/** Gives each grant a lease of its own, and returns the serials of those that outlast the pull. */
async function keptAfter(grants, pull) {
  const rig = await new Rig().start();
  await rig.ask(...rig.append(grants.map(() => ({}))));
  const leases = [];
  for (const grant of grants) leases.push(...(await rig.take({ ...grant, max: 1 })));
  await rig.take({ ...pull, max: 0 });
  const stale = await rig.ask(...rig.settle(leases, { kind: 'extend' }));
  return grants.filter((_, index) => !stale.includes(index)).map(({ serial }) => serial);
}

t.test('a pull undoes the leases whose answers were lost, and no earlier ones', async (t) => {
  const holder = connection('a');
  const grants = [3, 4].map((serial) => ({ holder, serial }));
  t.strictSame(await keptAfter(grants, { holder, serial: 5, lostAfter: 3 }), [3]);
  t.strictSame(await keptAfter(grants, { holder, serial: 5, lostAfter: null }), [3, 4]);
  t.strictSame(
    await keptAfter(grants, { holder: connection('b'), serial: 5, lostAfter: 0 }),
    [3, 4],
  );
});

t.test('a pull that was overtaken leaves the later ones their leases', async (t) => {
  for (const holderOf of [() => connection('a'), response]) {
    const grants = [3, 4, 6].map((serial) => ({ holder: holderOf(serial), serial }));
    t.strictSame(await keptAfter(grants, { holder: holderOf(0), serial: 5, lostAfter: 3 }), [3, 6]);
  }
});

t.test('a feed undoes all the leases of an earlier feed of its name', async (t) => {
  const grants = [1, 9].map((serial) => ({ holder: connection('old', 'webhook'), serial }));
  const first = { holder: connection('new', 'webhook'), serial: 1, lostAfter: 0 };
  t.strictSame(await keptAfter(grants, first), []);
});

t.test('a lease that runs out around a change of owner uses no attempt', async (t) => {
  /** A lease until `dueMs`, as found by an actor that starts at 3,000. */
  async function attemptsUsed({ isNewOwner, dueMs }) {
    const rig = await new Rig({ ackTimeoutMs: 1, backoffMs: 0, maxBackoffMs: 0 }).start();
    const failuresAt = async (nowMs, leaseMs) => {
      rig.nowMs = nowMs;
      return (await rig.ask(...rig.pull({ leaseMs }))).leased.attempts[0] - 1;
    };
    await rig.ask(...rig.append([{}]));
    await failuresAt(1, dueMs - 1);
    rig.nowMs = 3000;
    await rig.start({ isNewOwner });
    const inherited = await failuresAt(Math.max(3000, dueMs), 1);
    return { inherited, own: (await failuresAt(rig.nowMs + 1, 1)) - inherited };
  }
  t.strictSame(await attemptsUsed({ isNewOwner: true, dueMs: 2000 }), { inherited: 0, own: 1 });
  t.strictSame(await attemptsUsed({ isNewOwner: true, dueMs: 5000 }), { inherited: 0, own: 1 });
  t.strictSame(await attemptsUsed({ isNewOwner: true, dueMs: 5001 }), { inherited: 1, own: 1 });
  t.strictSame(await attemptsUsed({ dueMs: 2000 }), { inherited: 1, own: 1 }, 'woken');
});
