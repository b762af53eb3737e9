import { appendFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { ConnectorRig } from '../../../contracts/connector-rig.js';
import { connectorContract } from '../../../contracts/index.js';
import { fileConnector } from '../../support.js';

/** Puts a folder where the file was. */
const outageOf = (path) => ({
  begin() {
    renameSync(path, `${path}.away`);
    mkdirSync(path);
  },
  end() {
    rmSync(path, { recursive: true });
    renameSync(`${path}.away`, path);
  },
});

connectorContract(t, {
  className: 'file',
  source(_, { folder }) {
    const path = join(folder, 'in.jsonl');
    const put = (items) =>
      appendFileSync(path, items.map((item) => `${JSON.stringify(item)}\n`).join(''));
    return { config: { path, pollMs: 20 }, put, outage: outageOf(path) };
  },
  sink(_, { folder }) {
    const path = join(folder, 'out.jsonl');
    const lines = () =>
      existsSync(path) ? readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
    return {
      config: { path },
      read: () => lines().map((line) => JSON.parse(line).data),
      outage: outageOf(path),
    };
  },
});

t.test('a worker shows a rotated file that is gone, and keeps a note of it', async (t) => {
  const rig = await ConnectorRig.start(t);
  const path = join(rig.folder, 'app.log');
  const definitions = [fileConnector('in', 'source', 'lines', { path, pollMs: 20 })];
  const [lines, notes] = [await rig.observe('lines'), await rig.observe('lines_REJECTED')];
  appendFileSync(path, 'one\n');
  const worker = await rig.startWorker(definitions);
  await worker.until(() => lines.length === 1);
  appendFileSync(`${path}.1`, 'three\n');
  renameSync(path, `${path}.3`);
  await worker.status('in', ({ lastError }) => /1 rotated file is gone/.test(lastError));
  await worker.until(() => lines.length === 2 && notes.length === 1);
  t.match([lines[1].data, notes[0].reason], ['three', /gone after app\.log\.3/]);
});
