// Runs seeds of the simulation. See docs/simulation.md.
import { parseArgs } from 'node:util';
import { measurePlacement } from './placement.js';
import { simulate } from './simulate.js';
import { withoutFence } from './world/unfenced.js';

const VIOLATIONS_SHOWN = 5;
const SEEDS_PER_REPORT = 500;

const { values: flags } = parseArgs({
  options: {
    seeds: { type: 'string', default: '200' },
    from: { type: 'string', default: '1' },
    seed: { type: 'string' },
    nodes: { type: 'string' },
    partitions: { type: 'string' },
    placement: { type: 'boolean' },
    'time-and-flow': { type: 'boolean' },
    trace: { type: 'boolean' },
    'break-fence': { type: 'boolean' },
  },
});

function count(name) {
  if (/^[1-9]\d{0,8}$/.test(flags[name])) return Number(flags[name]);
  console.error(`--${name} must be a whole number from 1 up`);
  process.exit(2);
}

const [first, seeds] = flags.seed ? [count('seed'), 1] : [count('from'), count('seeds')];
const options = {
  ...(flags.nodes && { nodes: count('nodes') }),
  ...(flags.partitions && { partitions: count('partitions') }),
  ...(flags['time-and-flow'] && { hasTimeAndFlow: true }),
  ...(flags.trace && { print: console.log }),
  ...(flags['break-fence'] && { wrapStorage: withoutFence }),
};
const sameFlags = [
  flags.nodes && `--nodes ${flags.nodes}`,
  flags.partitions && `--partitions ${flags.partitions}`,
  flags.placement && '--placement',
  flags['time-and-flow'] && '--time-and-flow',
  flags['break-fence'] && '--break-fence',
];
const replay = (seed) =>
  ['npm run simulate -- --seed', seed, ...sameFlags, '--trace'].filter(Boolean).join(' ');

function printPlacement({ balance, moves }) {
  const { nodes, mean, fewest, most, idle } = balance;
  console.log(
    `${nodes} nodes: ${fewest} to ${most} shards each, mean ${mean.toFixed(2)}, ${idle} with none`,
  );
  for (const [change, { moved, needed, ms }] of Object.entries(moves)) {
    console.log(
      `${change}: ${moved} shards moved, ${needed} had to; settled within ${Math.round(ms)} ms`,
    );
  }
}

const totals = {
  events: 0,
  deliveries: 0,
  spilled: 0,
  'stepped over': 0,
  permits: 0,
  'failed requests': 0,
  steps: 0,
};
const faults = {};
let failed = 0;
for (let seed = first; seed < first + seeds; seed++) {
  const done = seed - first;
  if (done > 0 && done % SEEDS_PER_REPORT === 0) console.log(`${done} seeds run, ${failed} failed`);
  const result = await (flags.placement ? measurePlacement : simulate)(seed, options);
  const { violations, digest, history, steps } = result;
  if (result.balance) printPlacement(result);
  totals.events += history.publishes.length;
  totals.deliveries += history.receipts.length;
  totals['failed requests'] += history.failedRequests;
  totals.spilled += result.spilled ?? 0;
  totals['stepped over'] += result.steppedOver ?? 0;
  totals.permits += result.permits ?? 0;
  totals.steps += steps;
  for (const name of history.faults) faults[name] = (faults[name] ?? 0) + 1;
  if (flags.seed) console.log(`digest ${digest}`);
  if (violations.length === 0) continue;
  failed += 1;
  console.log(`seed ${seed} failed; replay it with: ${replay(seed)}`);
  for (const { promise, detail } of violations.slice(0, VIOLATIONS_SHOWN)) {
    console.log(`  ${promise}: ${detail}`);
  }
}

const list = (counts) => Object.entries(counts).map(([name, value]) => `${name} ${value}`);
const { user, system } = process.cpuUsage();
if (!flags.placement) console.log(`faults: ${list(faults).sort().join(', ')}`);
console.log(
  `${list(totals).join(', ')}; ${Math.round((user + system) / 1000 / seeds)} ms of CPU a seed`,
);
console.log(`${seeds - failed} seeds passed, ${failed} failed`);
process.exitCode = failed > 0 ? 1 : 0;
