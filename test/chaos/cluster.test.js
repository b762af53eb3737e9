// As a test, every kind of fault once. `npm run chaos` makes it 100 faults and 100,000 events, and
// takes `--faults N`, `--events N` and `--only sigkill,sigterm`.
import { parseArgs } from 'node:util';
import t from 'tap';
import { requireNats } from '../support/nats.js';
import { FAULTS } from './cluster-faults.js';
import { durationMsMaxOf, runUnderFaults } from './cluster-run.js';
import { seed } from './random.js';

const { values } = parseArgs({
  options: { faults: { type: 'string' }, events: { type: 'string' }, only: { type: 'string' } },
});
const kinds = values.only?.split(',') ?? Object.keys(FAULTS);
const count = Number(values.faults ?? kinds.length);
if (!kinds.every((kind) => kind in FAULTS) || !Number.isInteger(count) || count < 1)
  throw new Error(`--faults takes a count, and --only some of ${Object.keys(FAULTS)}`);

requireNats(t);
t.setTimeout(durationMsMaxOf(count) + 60_000);
t.comment(`CHAOS_SEED=${seed}`);

t.test(`${count} faults in a cluster break no promise`, { timeout: 0 }, (t) =>
  runUnderFaults(t, { kinds, count, eventsMin: Number(values.events ?? 0), hasTimeAndFlow: true }),
);
