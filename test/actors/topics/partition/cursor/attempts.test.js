import t from 'tap';
import { waitAfter } from '../../../../../dist/src/actors/topics/partition/cursor/attempts.js';
import { Rig } from '../rig.js';

t.test('back-off doubles up to its cap, with a fifth of jitter either way', async (t) => {
  const policy = { maxAttempts: 9, backoffMs: 1000, maxBackoffMs: 5000 };
  const waits = (random) =>
    [1, 2, 3, 4, 5].map(
      (failures) =>
        waitAfter({}, { failures }, policy, { nowMs: 0, random: () => random }).retryAtMs,
    );
  t.strictSame(waits(0), [800, 1600, 3200, 4000, 4000]);
  t.strictSame(waits(1), [1200, 2400, 4800, 6000, 6000]);
});

t.test('a lease that ran out while the partition was down uses no attempt', async (t) => {
  const attemptAt = async (nowMs) => {
    const rig = await new Rig({ ackTimeoutMs: 999, backoffMs: 0, maxBackoffMs: 0 }).start();
    await rig.ask(...rig.append([{}]));
    await rig.take();
    rig.nowMs = nowMs;
    return (await rig.ask(...rig.pull({}))).leased?.attempts[0];
  };
  t.strictSame(await Promise.all([999, 1000, 3000, 3001].map(attemptAt)), [undefined, 2, 2, 1]);
});
