import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import t from 'tap';
import { ROOT } from '../support/packed.js';
import { install, NODES, useInstalled } from './new-user.js';

// npm installs every development tool, and builds, before it packs.
t.setTimeout(550_000);

const skip = !existsSync(join(ROOT, '.git')) && 'this is no git checkout';
t.test('from git, as last committed', { skip }, async (t) => {
  const project = await install(`git+${pathToFileURL(ROOT)}`, NODES.at(-1));
  for (const node of NODES) await t.test(node, (t) => useInstalled(t, project, node));
});
