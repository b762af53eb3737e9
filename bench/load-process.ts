// The load process. Any failure ends it, which fails the run.
import { sum } from '../src/lib/collections.js';
import { CASES } from './cases/index.js';
import { WORKLOADS, type Workloads } from './load/workloads.js';
import { cpuUsOf } from './systems/processes.js';
import type { Server } from './systems/system.js';

export interface Order extends Omit<Server, 'stop'> {
  /** The names of a case and of one of its systems. */
  readonly system: readonly [string, string];
  readonly topic: string;
  readonly workload: keyof Workloads;
  readonly load: unknown;
}

/** Comes with each workload's own result. */
export interface CpuTimes {
  readonly serverCpuUs: number;
  readonly clientCpuUs: number;
}

async function carryOut({ system: names, address, pids, topic, workload, load }: Order) {
  const { systems = [] } = CASES.find(({ name }) => name === names[0]) ?? {};
  const system = systems.find(({ name }) => name === names[1]);
  if (!system) throw new Error(`there is no system ${names.join(' ')}`);
  const session = await system.open(address, topic);

  const read = () => ({ server: sum(pids, cpuUsOf), client: cpuUsOf(process.pid) });
  let before: ReturnType<typeof read> | undefined;
  const begin = () => void (before ??= read());
  const result = await WORKLOADS[workload]({ session, address, topic, begin }, load as never);
  const after = read();
  const cpu: CpuTimes = {
    serverCpuUs: after.server - (before?.server ?? NaN),
    clientCpuUs: after.client - (before?.client ?? NaN),
  };
  await session.close();
  process.send?.({ ...result, ...cpu });
}

process.on('message', (order: Order) => void carryOut(order));
process.once('disconnect', () => process.exit());
