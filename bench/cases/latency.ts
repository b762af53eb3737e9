import { format } from '../report.js';
import { alternate, type Case } from './case.js';

export const latency: Case = {
  name: 'latency',

  describe: ({ rate, seconds }) =>
    `From the call to publish until receipt, at ${format(rate)} events/s for ${seconds} s a round.`,

  run: (plan) =>
    alternate(plan, async (rig) => {
      const { rate, seconds, inFlight } = plan;
      const { p50Ms, p99Ms } = await rig.run('steady', { events: rate * seconds, rate, inFlight });
      return { 'p50, ms': p50Ms, 'p99, ms': p99Ms };
    }),
};
