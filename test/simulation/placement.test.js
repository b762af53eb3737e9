import t from 'tap';
import { measurePlacement } from './placement.js';

t.test('a hundred nodes share the shards, and a change moves only what it must', async (t) => {
  const { violations, balance, moves } = await measurePlacement(1, { nodes: 100 });
  t.strictSame(violations, [], 'every promise holds meanwhile');
  t.equal(balance.nodes, 100);
  // Of fair random draws of an owner for each of 256 shards, 99 in 100 stay within both bounds.
  t.ok(balance.most <= 11, `the busiest node has ${balance.most} shards`);
  t.ok(balance.idle <= 15, `${balance.idle} nodes have none`);
  t.strictSame(Object.keys(moves), ['join', 'stop', 'crash']);
  for (const [change, { moved, needed }] of Object.entries(moves)) {
    t.ok(needed > 0, `a ${change} concerns ${needed} shards`);
    t.equal(moved, needed, 'which move once each, while the others stay');
  }
});
