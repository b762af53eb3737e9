import { setTimeout as sleep } from 'node:timers/promises';
import { formatNumber as format } from '../../src/cli/units.js';
import { Rig } from '../load/rig.js';
import { actormesh } from '../systems/actormesh.js';
import { redis } from '../systems/redis.js';
import type { System } from '../systems/system.js';
import { type Case, type Figures, type Plan, record } from './case.js';

/** How long a server is left alone before its memory is read. */
const REST_MS = 2000;

export const footprint: Case = {
  name: 'footprint',
  systems: [actormesh, redis],

  describe: () =>
    `Memory is read after ${REST_MS / 1000} s of rest. Each backlog is published to a fresh ` +
    'server, with a subscription and nothing consumed.',

  async run(plan) {
    const bySystem = new Map<string, Figures>();
    for (const system of plan.systems) bySystem.set(system.name, await measure(system, plan));
    return bySystem;
  },
};

async function measure(system: System, plan: Plan): Promise<Figures> {
  const { rounds, backlog, inFlight } = plan;
  const figures: Figures = {};

  for (let round = 0; round < rounds; round++) {
    const rig = await Rig.start(plan, system);
    await sleep(REST_MS);
    record(figures, {
      'ready, empty, ms': rig.readyMs,
      'idle resident, MB': rig.serverMb('VmRSS'),
    });
    await rig.stop();
  }

  async function withBacklog(events: number) {
    const rig = await Rig.start(plan, system);
    await rig.run('fill', { seconds: 600, events, inFlight });
    await sleep(REST_MS);
    const anonymousMb = rig.serverMb('RssAnon');
    record(figures, { [`anonymous, backlog of ${format(events)}, MB`]: anonymousMb });
    return { rig, anonymousMb };
  }

  const small = await withBacklog(Math.ceil(backlog / 10));
  await small.rig.stop();
  const { rig, anonymousMb } = await withBacklog(backlog);
  record(figures, { 'anonymous, large over small': anonymousMb / small.anonymousMb });
  for (let round = 0; round < rounds; round++) {
    await rig.restart();
    record(figures, { [`ready, ${format(backlog)} stored, ms`]: rig.readyMs });
  }
  await rig.stop();
  return figures;
}
