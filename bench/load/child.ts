// The load process. Any failure ends it, which fails the run.
import { SYSTEMS } from '../systems/index.js';
import { WORKLOADS, type Workloads } from './workloads.js';

export interface Order {
  readonly system: string;
  readonly address: string;
  readonly topic: string;
  readonly workload: keyof Workloads;
  readonly load: unknown;
}

async function carryOut({ system: name, address, topic, workload, load }: Order): Promise<void> {
  const system = SYSTEMS.find((known) => known.name === name);
  if (!system) throw new Error(`there is no system ${name}`);
  process.send?.(await WORKLOADS[workload](await system.open(address, topic), load as never));
}

process.on('message', (order: Order) => void carryOut(order));
process.once('disconnect', () => process.exit());
