import t from 'tap';
import { OpenTasks } from '../../dist/src/agents/open-tasks.js';

t.test("a publish under a quota does not go through the tenant's agents each time", async (t) => {
  let [nowMs, rounds] = [0, 0];
  const agents = ['a', 'b'].map((name) => ({ tenant: 'acme', name }));
  const openTasks = new OpenTasks({
    clock: { now: () => nowMs, after: () => () => {} },
    node: { ask: async () => ({ openTasks: 2 }) },
    registry: { agents: () => (rounds++, agents) },
  });
  t.equal(await openTasks.ofTenant('acme', false), 4);
  openTasks.add(agents[0]);
  t.strictSame([await openTasks.ofTenant('acme', false), rounds], [5, 1]);
  t.strictSame([await openTasks.ofTenant('acme', true), rounds], [4, 2]);
  nowMs += 1000;
  t.strictSame([await openTasks.ofTenant('acme', false), rounds], [4, 3]);
});
