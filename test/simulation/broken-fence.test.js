import t from 'tap';
import { simulate } from './simulate.js';
import { withoutFence } from './world/unfenced.js';

const SEEDS_MAX = 100;
/** The faults that leave a deposed owner running. */
const PLAN = {
  isGraceful: false,
  faultNames: ['pause', 'split from the others'],
  hasTimeAndFlow: false,
};

async function firstFork() {
  for (let seed = 1; seed <= SEEDS_MAX; seed++) {
    const { violations } = await simulate(seed, { ...PLAN, wrapStorage: withoutFence });
    if (violations.some(({ promise }) => promise === 'one history')) return { seed, violations };
  }
  throw new Error(`no fork was reported in ${SEEDS_MAX} seeds`);
}

t.test('storage that does not fence is reported as a fork', async (t) => {
  const { seed, violations } = await firstFork();
  const again = await simulate(seed, { ...PLAN, wrapStorage: withoutFence });
  t.strictSame(again.violations, violations, `seed ${seed} fails the same way again`);
  t.strictSame((await simulate(seed, PLAN)).violations, [], 'and passes with the fence');
});
