import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { fileConnector } from '../connectors/support.js';
import { ConnectorRig } from '../contracts/connector-rig.js';
import { launch, openConsole } from './browser.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const browser = await launch(t);

t.test('the console shows how each connector fares, and all that it says stays text', async (t) => {
  const rig = await ConnectorRig.start(t);
  writeFileSync(join(rig.folder, 'in.txt'), 'a\nb\nc\n');
  writeFileSync(join(rig.folder, 'bad.csv'), `${MARKUP},${MARKUP}\n1,2\n`);
  await rig.startWorker([
    fileConnector('reader', 'source', 'lines', { path: 'in.txt' }),
    { ...fileConnector('slow', 'sink', 'lines', { path: 'out.jsonl' }), lingerMs: 600_000 },
    fileConnector(MARKUP, 'source', 'rows', { path: 'bad.csv' }),
  ]);
  const { page, faults, visit } = await openConsole(t, browser, rig.url);
  await visit('Connectors');
  const row = (id) => page.locator('tr', { has: page.getByText(id, { exact: true }) });
  await row('reader').getByText('running').waitFor();
  await row('slow').getByText('3', { exact: true }).waitFor();
  await row(MARKUP).getByText(`two columns named "${MARKUP}"`).waitFor();
  t.equal(await page.locator('main img').count(), 0);
  t.strictSame(faults, []);
});
