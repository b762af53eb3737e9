import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { fileConnector, jsonLines, linesIn } from '../connectors/support.js';
import { ADMIN_TOKEN } from '../support/api.js';
import { persist, spawnNodes } from '../support/cluster.js';
import { scratchFolder } from '../support/folders.js';
import { startNats } from '../support/nats.js';
import { spawnCli } from '../support/process.js';
import { eventually } from '../support/wait.js';

const KEYS = 7;
const PATIENCE_MS = 90_000;

const { urls } = await startNats(t);
const { nodes } = await spawnNodes(t, { urls, count: 2 });
const [doomed, { api }] = nodes;
const folder = scratchFolder();
const list = () => persist(() => api.admin('GET', '/connectors'));

function startWorker(id) {
  const mesh = ['--url', nodes.map(({ url }) => url).join(), '--admin-token', ADMIN_TOKEN];
  const worker = spawnCli(['connectors', ...mesh, '--folder', folder, '--worker-id', id]);
  t.teardown(() => worker.kill());
  return worker;
}

let count = 0;
const copied = () => [...new Set(linesIn(join(folder, 'out')).map(({ data }) => data.n))];
function append() {
  const rows = range(2000).map(() => ({ key: `k${count % KEYS}`, n: count++ }));
  appendFileSync(join(folder, 'in.jsonl'), jsonLines(rows));
}
const allCopied = () => eventually(() => copied().length === count, 'the copy', PATIENCE_MS);

t.test('a copy goes on through the loss of a node, and then of its worker', async (t) => {
  const first = startWorker('first');
  const source = fileConnector('in', 'source', 'orders', { path: 'in.jsonl', key: 'key' });
  await api.admin('POST', '/connectors', source);
  await api.admin('POST', '/connectors', fileConnector('out', 'sink', 'orders', { path: 'out' }));
  append();
  await allCopied();

  const { generation, ...status } = (await list()).find(({ id }) => id === 'out');
  doomed.child.kill('SIGSTOP');
  const askedAtMs = Date.now();
  const report = { connectorId: 'out', generation, expiresInMs: 2000 };
  await api.ok('POST', '/connector/report', { ...report, status: { ...status, state: 'running' } });
  t.ok(Date.now() - askedAtMs < 3000, 'a silent partition does not hold up a report');
  append();
  await doomed.kill();
  await allCopied();

  startWorker('second');
  append();
  await first.kill();
  append();
  await allCopied();
  t.match(await list(), [{ owner: 'second' }, { owner: 'second' }]);
  for (const key of range(KEYS)) {
    const own = copied().filter((n) => n % KEYS === key);
    t.equal(own.join(), own.toSorted((a, b) => a - b).join(), `k${key} is in order`);
  }
  const counter = await api.subscribe('counter', 'orders');
  t.match(await api.admin('GET', `/subscriptions/${counter}`), { backlog: count }, 'stored once');
});
