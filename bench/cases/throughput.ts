import { format } from '../report.js';
import { alternate, type Case } from './case.js';

export const throughput: Case = {
  name: 'throughput',

  describe: ({ events, inFlight }) =>
    `${format(events)} events a round, published, received, parsed and acked, with at most ` +
    `${format(inFlight)} unconfirmed and ${format(inFlight)} unacked.`,

  run: (plan) =>
    alternate(
      plan,
      async (rig) => {
        const { events, inFlight } = plan;
        const cpuBeforeUs = rig.serverCpuUs;
        const { elapsedMs, clientCpuUs } = await rig.run('flood', { events, inFlight });
        return {
          'events/s': (events * 1000) / elapsedMs,
          'server CPU, µs/event': (rig.serverCpuUs - cpuBeforeUs) / events,
          'client CPU, µs/event': clientCpuUs / events,
        };
      },
      (rig) => ({
        'server peak anonymous, MB': rig.peakAnonymousMb,
        'server peak resident, with mapped files, MB': rig.serverMb('VmHWM'),
        'client peak resident, MB': rig.clientPeakMb,
      }),
    ),
};
