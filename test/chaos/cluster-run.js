import { setTimeout as sleep } from 'node:timers/promises';
import { range } from '../../dist/src/lib/collections.js';
import { SABOTAGED } from '../support/process.js';
import { FAULTS, noteFreezes } from './cluster-faults.js';
import { keepEvidence } from './evidence.js';
import { KEYS, keysOf, Load, PARTITIONS } from './load.js';
import { randomSeries } from './random.js';
import { costsOf, describeCost, tabulate } from './report.js';
import { Rig } from './rig.js';
import { assertPromisesKept } from './verdict.js';

const CALM_MS_MAX = 500;
const PUBLISHERS = [
  // One for each partition, so that no pause hides behind the wait for another partition.
  ...range(PARTITIONS).map((index) => ({ keys: keysOf(index), batchChance: 0.2, pauseMsMax: 100 })),
  { keys: KEYS, batchChance: 1, pauseMsMax: 100 },
];

/** Rounds of every kind, each in an order of its own. */
function schedule(random, kinds, count) {
  const shuffled = () =>
    kinds
      .map((kind) => [random(), kind])
      .sort(([a], [b]) => a - b)
      .map(([, kind]) => kind);
  return range(Math.ceil(count / kinds.length))
    .flatMap(shuffled)
    .slice(0, count);
}

export const durationMsMaxOf = (count) => 90_000 + 20_000 * count;

/** Three nodes under load, and so many faults of these kinds. `env` is for the nodes. */
export async function runUnderFaults(
  t,
  { kinds, count = kinds.length, eventsMin = 0, env, readLog, hasTimeAndFlow },
) {
  const limits = { eventsMax: 20_000 * count, durationMsMax: durationMsMaxOf(count) };
  const random = randomSeries('faults');
  const rig = await Rig.start(t, { nodeArgs: SABOTAGED, env });
  const load = await Load.start(t, rig.urls, {
    publishers: PUBLISHERS,
    limits,
    hasTasks: true,
    hasTimeAndFlow,
  });
  t.teardown(() => keepEvidence(rig, load));
  t.teardown(noteFreezes(rig, load));
  await load.progress();

  for (const [index, name] of schedule(random, kinds, count).entries()) {
    const node = await rig.ownerOf(Math.floor(random() * PARTITIONS));
    await sleep(random() * CALM_MS_MAX);
    const noted = load.history.faults.length;
    await FAULTS[name]({ rig, load, node, name });
    await rig.settled();
    await load.progress();
    const costs = costsOf({ ...load.history, faults: load.history.faults.slice(noted) });
    t.comment(`${index + 1}. ${costs.map(describeCost).join('; ')}`);
  }
  const costs = costsOf(load.history);
  while (load.events < eventsMin) await load.progress();

  await assertPromisesKept(t, load, readLog);
  const errors = rig.runs
    .flatMap(({ stderr }) => stderr.split('\n'))
    .filter((line) => line && !/^\{"level":[1-4]0,|it exited with code/.test(line));
  t.strictSame(errors.slice(0, 10), [], 'no node logged an error, but for the killed workers');
  for (const line of tabulate(costs)) t.comment(line);
}
