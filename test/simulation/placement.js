import { placeShards } from '../../dist/src/actors/cluster/placement.js';
import { SHARDS } from '../../dist/src/actors/runtime/address.js';
import { groupBy } from '../../dist/src/lib/collections.js';
import { simulate } from './simulate.js';

const PARTITIONS = 32;

/** Each takes the cluster and its busiest server, and resolves to the node that came or went. */
const CHANGES = {
  async join(cluster) {
    await cluster.addMachine();
    return cluster.machines.at(-1);
  },
  async stop(_, server) {
    await server.stop();
    return server;
  },
  async crash(_, server) {
    server.kill();
    return server;
  },
};

/**
 * Runs the usual workload and checks on the real number of shards, while a node joins, one stops
 * and one crashes. Adds to the result `balance`, as the cluster started, and `moves`, by change.
 */
export async function measurePlacement(seed, options) {
  const figures = { moves: {} };
  async function disturb({ world, cluster }) {
    let before = await settledOwners(cluster);
    figures.balance = balanceOf(cluster, before);
    for (const [change, make] of Object.entries(CHANGES)) {
      const startMs = world.nowMs;
      const { name } = await make(cluster, busiest(cluster, before));
      const after = await settledOwners(cluster);
      figures.moves[change] = { ...movement(before, after, name), ms: world.nowMs - startMs };
      before = after;
    }
  }
  const plan = {
    shards: SHARDS,
    workers: 1,
    partitions: PARTITIONS,
    isGraceful: false,
    hasTimeAndFlow: false,
  };
  return { ...(await simulate(seed, { ...options, ...plan, disturb })), ...figures };
}

/** Resolves to the shards' owners, once every node sees the ones that placement asks for. */
async function settledOwners(cluster) {
  const views = () => cluster.serving.map(({ node }) => node.describe().shards);
  await cluster.world.until(() => {
    const names = cluster.serving.map(({ name }) => name);
    const wanted = placeShards(names, SHARDS);
    return views().every((view) => wanted.every((name, shard) => view[shard]?.node === name));
  });
  return views()[0];
}

function loads({ serving }, owners) {
  const owned = groupBy(owners, ({ node }) => node);
  return serving.map(({ name }) => owned.get(name)?.length ?? 0);
}

function busiest(cluster, owners) {
  const counts = loads(cluster, owners);
  return cluster.serving[counts.indexOf(Math.max(...counts))];
}

function balanceOf(cluster, owners) {
  const counts = loads(cluster, owners);
  return {
    nodes: counts.length,
    mean: owners.length / counts.length,
    fewest: Math.min(...counts),
    most: Math.max(...counts),
    idle: counts.filter((count) => count === 0).length,
  };
}

/** `moved` counts new epochs, so a shard that goes by a detour, or away and back, counts twice. */
function movement(before, after, name) {
  const involves = ({ shard, node }) => node === name || before[shard].node === name;
  return {
    moved: after.reduce((total, { shard, epoch }) => total + epoch - before[shard].epoch, 0),
    needed: after.filter(involves).length,
  };
}
