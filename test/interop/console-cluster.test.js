import t from 'tap';
import { spawnNodes } from '../support/cluster.js';
import { startNats } from '../support/nats.js';
import { eventually } from '../support/wait.js';
import { launch, openConsole } from './browser.js';

const { urls } = await startNats(t);
const browser = await launch(t);

t.test('the shards are seen to move in a hand-off', async (t) => {
  const [a, b] = (await spawnNodes(t, { urls, count: 2 })).nodes;
  const { page, faults, visit } = await openConsole(t, browser, a.url);
  const shards = (selector) => page.locator(`.shards ${selector}`).count();
  await visit('Cluster');
  await eventually(async () => (await shards('[data-node]')) === 256);
  const ofB = await shards('[data-node=b]');
  t.ok(ofB > 0);
  t.equal(await shards('.moved'), 0);

  await b.api.admin('POST', '/cluster/drain', {});
  await eventually(async () => (await shards('[data-node=a]')) === 256);
  t.equal(await shards('.moved'), ofB);
  await page.getByText('draining').waitFor();
  t.strictSame(faults, []);
});
