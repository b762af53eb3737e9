import { formatNumber as format } from '../../src/cli/units.js';
import { actormesh } from '../systems/actormesh.js';
import { bullMq } from '../systems/bullmq.js';
import { actormeshDelaying } from '../systems/delaying.js';
import { FLOW_SYSTEMS } from '../systems/flow-control.js';
import { alternate, type Case, compareWork } from './case.js';

/** For each of `--seconds`. */
const DELAYED_EVENTS = 20_000;
/** The events are due this many times `--seconds` after the first is published. */
const LEAD = 2;
const SPREADS = [
  { name: 'one time', spreadMs: 1 },
  { name: '250 times', spreadMs: 250 },
];

export const TIME_AND_FLOW_CASES: readonly Case[] = [
  {
    name: 'delayed',
    systems: [actormeshDelaying, bullMq],
    describe: ({ seconds }) =>
      `${format(seconds * DELAYED_EVENTS)} events are stored for later, and then fall due, are received and are acked.`,
    run: (plan) =>
      alternate(plan, async (rig) => {
        const { seconds, inFlight } = plan;
        const events = seconds * DELAYED_EVENTS;
        const figures: Record<string, number> = {};
        for (const { name, spreadMs } of SPREADS) {
          const load = { seconds: LEAD * seconds, events, inFlight, spreadMs };
          const { intakeMs, firingMs } = await rig.run('delayed', load);
          figures[`${name}: taken in, events/s`] = (events * 1000) / intakeMs;
          figures[`${name}: fired, events/s`] = (events * 1000) / firingMs;
          figures[`${name}: both, events/s`] = (events * 1000) / (intakeMs + firingMs);
        }
        return figures;
      }),
  },

  {
    name: 'flow',
    systems: [actormesh, ...FLOW_SYSTEMS],
    describe: () => 'The usual work, without and with each of these features.',
    run: (plan) => {
      const { seconds, inFlight } = plan;
      return compareWork(plan, (rig) => rig.run('flood', { seconds, inFlight }));
    },
  },
];
