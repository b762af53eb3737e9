import t from 'tap';
import { Cluster } from './world/cluster.js';
import { World } from './world/world.js';

const SETTINGS = { shards: 4, workers: 1, passivateAfterMs: 1000, maxPayload: 1024, skewMsMax: 0 };

/** Plays a scene on three idle nodes, and settles like it. */
function onThreeNodes(scene) {
  const world = new World(1);
  const cluster = new Cluster(world, SETTINGS);
  const play = async () => {
    await Promise.all([1, 2, 3].map(() => cluster.addMachine()));
    const [asker, other] = cluster.serving;
    return scene({ world, cuts: cluster.network.cuts, asker, other });
  };
  return world.run(play, { untilMs: 100_000 });
}

t.test('a node that is cut off refuses to pass a drain on', async (t) => {
  const outcome = onThreeNodes(async ({ world, cuts, asker, other }) => {
    cuts.add((_, to) => to === asker.name);
    await world.until(() => !asker.membership.isConnected);
    await asker.node.drain(other.name);
  });
  await t.rejects(outcome, { code: 'UNAVAILABLE', message: /cut off/ });
});

t.test('a drain whose answer is lost ends in an error', async (t) => {
  const outcome = onThreeNodes(async ({ world, cuts, asker, other }) => {
    cuts.add((from, to) => from === other.name && to === asker.name);
    world.outside.after(500, () => cuts.clear());
    await asker.node.drain(other.name);
  });
  await t.rejects(outcome, { code: 'UNAVAILABLE', message: /did not answer/ });
});
