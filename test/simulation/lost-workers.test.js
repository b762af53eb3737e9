import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { simulate } from './simulate.js';

const PLAN = {
  isGraceful: false,
  faultNames: ['kill a worker'],
  busNoise: { drop: 0, delay: 0, repeat: 0 },
  storageNoise: { fail: 0, slow: 0, lateWatch: 0 },
  takeBackMsMax: 700,
  hasTimeAndFlow: false,
};

t.test("a dead worker's deliveries are taken back soon, on any worker of any node", async (t) => {
  const failures = [];
  let orphans = 0;
  for (const seed of range(12).map((index) => index + 1)) {
    const { violations, history } = await simulate(seed, PLAN);
    if (violations.length > 0) failures.push({ seed, ...violations[0] });
    orphans += history.receipts.filter(
      ({ holder, settlement }) => holder.worker?.goneAtMs < settlement?.startMs,
    ).length;
  }
  t.strictSame(failures, []);
  t.ok(orphans > 0, `${orphans} deliveries were open when their worker died`);
});
