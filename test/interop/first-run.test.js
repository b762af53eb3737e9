import { join } from 'node:path';
import t from 'tap';
import { scratchFolder } from '../support/folders.js';
import { blockOf } from '../support/manual.js';
import { ROOT } from '../support/packed.js';
import { followManual, install, NODES, OWN_NODE, terminal, useInstalled } from './new-user.js';

t.test('in the checkout', async (t) => {
  // Whoever runs this test has run `npm ci`.
  const [, serve] = /^npm ci && (.*?) +# serves/.exec(blockOf('README.md', 'npm ci'));
  await followManual(t, terminal(ROOT, OWN_NODE), serve);
});

t.test('from a tarball', async (t) => {
  const folder = scratchFolder();
  const pack = `npm pack --ignore-scripts --silent --pack-destination '${folder}'`;
  const tarball = join(folder, (await terminal(ROOT, OWN_NODE).run(pack)).trim());
  for (const node of NODES)
    await t.test(node, async (t) => useInstalled(t, await install(tarball, node), node));
});
