import t from 'tap';
import { ADMIN_TOKEN } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { closedUrl, failsWith, run, start } from './support.js';

const { server, api } = await startMesh(t);
const bench = (...flags) => ['bench', '--url', server.url, '--admin-token', ADMIN_TOKEN, ...flags];
const SMALL = ['--seconds', '1', '--events', '500', '--rate', '50'];

async function leavesNothing(t) {
  t.strictSame(await api.admin('GET', '/topics'), []);
  t.strictSame(await api.admin('GET', '/subscriptions'), []);
}

t.test('it reports throughput and a histogram that holds every event', async (t) => {
  const { code, stdout } = await run(bench(...SMALL));
  t.equal(code, 0);
  t.match(stdout, /Throughput\W+[\d,]+ events\/s/);
  const counts = Array.from(stdout.matchAll(/ms +(\d+)\b/g), ([, count]) => Number(count));
  t.equal(
    counts.reduce((total, count) => total + count, 0),
    50,
  );
  await leavesNothing(t);
});

t.test('--json gives the figures', async (t) => {
  const { events, latencyMs } = JSON.parse((await run(bench(...SMALL, '--json'))).stdout);
  t.ok(events > 0 && events <= 500);
  t.ok(0 < latencyMs.p50 && latencyMs.p50 <= latencyMs.p99 && latencyMs.p99 <= latencyMs.max);
});

t.test('it shows progress, and clears up when it is interrupted', async (t) => {
  const command = start(t, bench('--seconds', '200', '--in-flight', '1'));
  await eventually(() => /throughput: [\d,]+ events/.test(command.stderr), 'progress');
  t.equal(await command.kill('SIGINT'), 1);
  t.match(command.stderr, 'interrupted');
  await leavesNothing(t);
});

t.test('a wrong token or a server that is away is one line', async (t) => {
  failsWith(t, await run(bench('--admin-token', 'wrong')), /token/);
  failsWith(t, await run(bench('--url', await closedUrl(t))), /127\.0\.0\.1/);
});
