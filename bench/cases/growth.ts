import { setTimeout as sleep } from 'node:timers/promises';
import { formatNumber as format } from '../../src/cli/units.js';
import { Rig } from '../load/rig.js';
import { type Crowd, crowded } from '../systems/crowd.js';
import { type Case, compareWork, type Figures, type Plan, record, type WorkDone } from './case.js';

// The embedded mesh at a usual size and at ten times that.

const FACTOR = 10;
/** Each consumer of a crowd brings its own window, as separate programs would. */
const IN_FLIGHT_PER_CONSUMER = 100;
const IDLE_TOPICS = 1000;
/** Long enough to take in the renewal of parked pulls and the scan of the wake index. */
const IDLE_ROUND_FACTOR = 4;

interface Growth {
  readonly usual: number;
  readonly how: string;
  readonly crowdOf?: (size: number) => Crowd;
  readonly work: (rig: Rig, plan: Plan, size: number) => Promise<WorkDone>;
}

function growth(what: string, { usual, how, crowdOf, work }: Growth): Case {
  const sizes = new Map([FACTOR * usual, usual].map((size) => [`${format(size)} ${what}`, size]));
  return {
    name: what,
    systems: Array.from(sizes, ([name, size]) => crowded(name, crowdOf?.(size) ?? {})),
    describe: () => how,
    run: (plan) => compareWork(plan, (rig) => work(rig, plan, sizes.get(rig.system.name) ?? 0)),
  };
}

const floodCrowd: Growth['work'] = (rig, { seconds }, consumers) =>
  rig.run('flood', { seconds, inFlight: consumers * IN_FLIGHT_PER_CONSUMER });

const idle: Case = {
  name: 'idle',
  systems: [crowded('actormesh', { topics: IDLE_TOPICS })],
  describe: () => `${format(IDLE_TOPICS)} topics with events in each, just after they were used.`,
  async run(plan) {
    const { rounds, seconds, inFlight } = plan;
    const bySystem = new Map<string, Figures>();
    for (const system of plan.systems) {
      const rig = await Rig.start(plan, system);
      const figures: Figures = {};
      await rig.run('flood', { seconds: 600, events: 100 * IDLE_TOPICS, inFlight });
      const [startMs, cpuBeforeUs] = [performance.now(), rig.serverCpuUs];
      await sleep(rounds * seconds * IDLE_ROUND_FACTOR * 1000);
      const share = (rig.serverCpuUs - cpuBeforeUs) / 1000 / (performance.now() - startMs);
      record(figures, { '% of a core': 100 * share, 'anonymous, MB': rig.serverMb('RssAnon') });
      bySystem.set(system.name, figures);
      await rig.stop();
    }
    return bySystem;
  },
};

export const GROWTH_CASES: readonly Case[] = [
  growth('backlog', {
    usual: 100_000,
    how: 'So many events are published, and only then consumed.',
    work: (rig, { inFlight }, events) =>
      rig.run('fillAndDrain', { seconds: 600, events, inFlight }),
  }),
  growth('topics', {
    usual: 100,
    how: 'Each batch of 100 events goes to the next topic. One wildcard subscription takes them all.',
    crowdOf: (topics) => ({ topics }),
    work: (rig, { seconds, inFlight }) => rig.run('flood', { seconds, inFlight }),
  }),
  growth('subscriptions', {
    usual: 10,
    how:
      `Each has a filter that takes a tenth of the events, and a consumer with a window of ` +
      `${IN_FLIGHT_PER_CONSUMER}. An event counts once for each subscription that gets it.`,
    crowdOf: (subscriptions) => ({ subscriptions }),
    work: floodCrowd,
  }),
  growth('connections', {
    usual: 10,
    how: `Consumers in one group, each with a window of ${IN_FLIGHT_PER_CONSUMER}.`,
    crowdOf: (connections) => ({ connections }),
    work: floodCrowd,
  }),
  growth('keys', {
    usual: 1000,
    how: 'The events take so many keys in turn.',
    work: (rig, { seconds, inFlight }, keys) => rig.run('flood', { seconds, inFlight, keys }),
  }),
  idle,
];
