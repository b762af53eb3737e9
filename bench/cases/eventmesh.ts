import { overForms, overGrpc, overTcp } from '../systems/eventmesh.js';
import { actormeshOverHttp } from '../systems/http.js';
import type { System } from '../systems/system.js';
import { type Case, compareWork } from './case.js';

// EventMesh's older protocols beside the modern route, with one event in each call.

function publishes(name: string, inFlight: number, systems: readonly System[]): Case {
  return {
    name,
    systems: [actormeshOverHttp, ...systems],
    describe: () => `One event in each call, ${inFlight} at a time; no consumer.`,
    run: (plan) =>
      compareWork(plan, (rig) => rig.run('fill', { seconds: plan.seconds, inFlight, perCall: 1 })),
  };
}

export const EVENTMESH_CASES: readonly Case[] = [
  publishes('legacy', 128, [overTcp, overForms, overGrpc]),
  publishes('legacy-sequential', 1, [overGrpc]),
];
