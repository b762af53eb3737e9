import { range } from '../../dist/src/lib/collections.js';
import { hasCode } from '../../dist/src/model/errors.js';
import { Connection } from './workload/connection.js';
import { MemoryMailbox } from './world/memory-storage.js';
import { CONTEXT, GRACE_MS, STUCK_AFTER_MS } from './world/server.js';

/** The time within which all the faults of a run begin. */
const STORM_MS = 5000;

/** Short of the grace period as often as past it. */
const lasting = ({ world }) => world.sleep(world.random.between(10, 2.5 * GRACE_MS));

async function holding(run, set, rule) {
  set.add(rule);
  await lasting(run);
  set.delete(rule);
}

async function restart({ world, cluster }, server) {
  await world.until(() => server.phase === 'gone');
  await world.sleep(world.random.scaled(10, 2 * GRACE_MS));
  if (server.machine.server === server) await cluster.start(server.machine);
}

function stop(run, server) {
  if (server.phase === 'serving') void server.stop();
  return restart(run, server);
}

/** The node's storage is mostly behind the same connection, and its client may notice the loss. */
async function cutOff(run, { name, bus }, isCut) {
  const { world, cluster } = run;
  const isAway = (caller) => caller === name;
  if (world.random.chance(0.5)) cluster.storage.outages.add(isAway);
  await holding(run, cluster.network.cuts, isCut);
  cluster.storage.outages.delete(isAway);
  if (world.random.chance(0.5)) bus.outages += 1;
}

/** Each takes the run and a server, and resolves once the fault is over. */
export const GRACEFUL = {
  stop,
  join: ({ cluster }) => cluster.addMachine(),
  async drain(run, server) {
    const connection = await Connection.open(run, 'operator');
    const drain = (mesh) =>
      mesh.drain(CONTEXT, server.name).catch((error) => {
        // Amid other faults, the node that is asked may rightly see nobody to drain, or no heir.
        if (run.plan.isGraceful || !hasCode(error, 'NODE_NOT_FOUND', 'LAST_NODE')) throw error;
      });
    await connection.request('drain', drain, 120_000);
    connection.close();
    await stop(run, server);
  },
};

export const FAULTS = {
  ...GRACEFUL,
  crash(run, server) {
    server.kill();
    return restart(run, server);
  },
  'crash and lose the disk'(run, server) {
    const { machine } = server;
    server.kill();
    run.history.lostMessages.push(...machine.mailbox.entries.map(({ bytes }) => String(bytes)));
    machine.mailbox = new MemoryMailbox();
    return restart(run, server);
  },
  pause: (run, server) => {
    const resume = server.process.pause();
    return lasting(run).then(resume);
  },
  'kill a worker': async ({ world }, { workers }) => world.random.pick([...workers])?.kill(),
  async 'stall a worker'({ world }, server) {
    const resume = world.random.pick([...server.workers])?.thread.pause();
    server.hasStalledWorker = true;
    await world.sleep(world.random.between(10, 1.5 * STUCK_AFTER_MS));
    resume?.();
  },
  'cut off': (run, server) => cutOff(run, server, (...ends) => ends.includes(server.name)),
  deafen: (run, server) => cutOff(run, server, (_, to) => to === server.name),
  mute: (run, server) => cutOff(run, server, (from) => from === server.name),
  'split from the others': (run, server) =>
    cutOff(run, server, (from, to) => (from === server.name) !== (to === server.name)),
  'set the clocks back': async ({ world, plan }) => void (world.wallShiftMs -= plan.setBackMs),
  'storage outage': (run) => holding(run, run.cluster.storage.outages, () => true),
};

/** Causes the run's faults, which may overlap, and resolves once all is well again. */
export async function causeFaults(run) {
  const { world, cluster, plan, history } = run;
  const { random } = world;
  const { network, storage } = cluster;
  const calm = [network.noise, storage.noise];
  const leaving = new Set();
  [network.noise, storage.noise] = [plan.busNoise, plan.storageNoise];

  const cause = async () => {
    await world.sleep(random.between(0, STORM_MS));
    const name = random.pick(plan.faultNames);
    const candidates = cluster.serving.filter((server) => !leaving.has(server));
    // It is no graceful hand-off if nobody is there to take over.
    if (candidates.length < (plan.isGraceful ? 2 : 1)) return;
    const server = random.pick(candidates);
    if (name === 'stop' || name === 'drain') leaving.add(server);
    run.commotion.notify();
    await world.sleep(random.scaled(1, 30));
    if (server.phase !== 'serving') return;
    world.note('FAULT', `${name}: ${server.name}`);
    history.faults.push(name);
    await FAULTS[name](run, server);
    world.note('FAULT', `over: ${name}: ${server.name}`);
    run.commotion.notify();
  };
  await Promise.all(range(plan.faults).map(cause));
  [network.noise, storage.noise] = calm;
  await world.until(() => cluster.serving.length === cluster.machines.length);
}
