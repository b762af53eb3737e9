import t from 'tap';
import { Cluster } from './world/cluster.js';
import { World } from './world/world.js';

const SETTINGS = { shards: 8, workers: 1, passivateAfterMs: 1000, maxPayload: 1024, skewMsMax: 0 };

t.test('nodes that reach storage but not each other do not flood it', async (t) => {
  const world = new World(1);
  const cluster = new Cluster(world, SETTINGS);
  const play = async () => {
    await Promise.all([1, 2].map(() => cluster.addMachine()));
    const [one] = cluster.serving;
    cluster.network.cuts.add((from, to) => from !== to);
    await world.sleep(10_000);
    return Math.max(...one.node.describe().shards.map(({ epoch }) => epoch));
  };
  const epoch = await world.run(play, { untilMs: 100_000 });
  t.ok(epoch > 3 && epoch < 100, `a shard changed hands ${epoch} times in ten seconds`);
});
