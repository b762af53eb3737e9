import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { ADMIN_TOKEN, event } from '../support/api.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { failsWith, run, scratchFile, sendJson, startStub } from './support.js';

const { server, api } = await startMesh(t, { runtime: { topicDefaults: { partitions: 1 } } });

const cli = (...args) => run([...args, '--url', server.url]);
const admin = (...args) => cli(...args, '--admin-token', ADMIN_TOKEN);
const jsonOf = async (running) => JSON.parse((await running).stdout);
const textOf = async (running) => (await running).stdout;

t.test('a delayed file is due at one instant and in order, also after a lost answer', async (t) => {
  const answers = [];
  const proxy = await startStub(t, async (request, body, response) => {
    const answer = await (await fetch(server.url + request.url, { method: 'POST', body })).json();
    if ([1, 3].includes(answers.push(answer))) response.destroy();
    else sendJson(response, 202, answer);
  });
  const lines = range(1500).map((n) => JSON.stringify({ n, key: 'k' }));
  const file = scratchFile('later.jsonl', lines.join('\n'));
  await api.subscribe('later', 'later', { maxInFlight: 2000 });
  const flags = ['--key', 'key', '--delay', '100ms', '--json', '--url', proxy.url];
  const totals = await jsonOf(run(['publish', 'later', file, ...flags]));
  t.has(totals, { count: 1500, duplicates: 1001 });
  t.strictSame(
    answers.map(({ deliverAt }) => deliverAt),
    Array(5).fill(totals.deliverAt),
  );
  const received = await api.receive('later', 1500);
  t.strictSame(
    received.map(({ event }) => event.data.n),
    range(1500),
  );
  t.has(await api.admin('GET', '/topics/later'), { events: 1500, scheduled: { events: 0 } });
});

t.test('what waits for its time is shown by topics and trace', async (t) => {
  const at = new Date(Date.now() + 86_400_000).toISOString();
  const data = ['--data', JSON.stringify(event(1, { id: 'reminder', type: 'due' }))];
  t.equal(
    await textOf(cli('publish', 'waits', '--at', at, ...data)),
    `published 1 event to waits, due at ${at}\n`,
  );
  const [topic, trace, age] = await Promise.all([
    admin('topics', 'set', 'waits', '--dedupe', '30d'),
    admin('trace', 'reminder'),
    cli('publish', 'waits', '--at', '10m', ...data),
  ]);
  t.match(topic.stdout, /^Dedupe +30d\n/m);
  t.match(topic.stdout, `1 delayed event and 0 schedules, the next at ${at}\n`);
  t.strictSame(trace, { code: 0, stdout: `reminder (due) is due ${at} in waits\n\n`, stderr: '' });
  failsWith(t, age, /--at.*use --delay/);
  t.notOk((await jsonOf(admin('topics', 'set', 'waits', '--no-dedupe', '--json'))).dedupe);
});

t.test('schedules are set, listed, shown and cancelled without the admin token', async (t) => {
  const name = '../eu 100%?';
  const set = (...args) => cli('schedules', 'set', 'jobs', ...args);
  const data = ['--data', '{"id":637831257272814404}'];
  const first = await textOf(set(name, '--every', '100m', ...data, '--json'));
  t.has(JSON.parse(first), { name, everyMs: 6_000_000 });
  const [again, report, once, two, neither] = await Promise.all([
    set(name, '--every', '100m', ...data, '--json'),
    set('report', '--cron', '0 9 * * 1', '--timezone', 'Europe/Oslo', ...data),
    set('once', '--delay', '0s', ...data),
    set('two', '--delay', '1h', scratchFile('two.jsonl', '{}\n{}\n')),
    set('neither', ...data),
  ]);
  t.equal(again.stdout, first, 'setting it again changes nothing');
  t.match(report.stdout, /^Fires +0 9 \* \* 1 in Europe\/Oslo\n[^]*637831257272814404/m);
  t.match(once.stdout, /^Fires +once\n/m);
  failsWith(t, two, /two\.jsonl, line 2: a schedule has one event/);
  failsWith(t, neither, /one of --at, --delay, --every and --cron/);

  await eventually(async () => (await api.admin('GET', '/topics/jobs')).events === 1);
  const [listed, shown, cancelled, late] = await Promise.all([
    cli('schedules', 'jobs'),
    cli('schedules', 'show', 'jobs', name, '--json'),
    cli('schedules', 'cancel', 'jobs', 'report'),
    cli('schedules', 'cancel', 'jobs', 'once'),
  ]);
  t.match(listed.stdout, /^NAME +FIRES +NEXT .*\n\.\.\/eu 100%\? +every 100m +20/);
  t.equal(shown.stdout, first);
  t.equal(cancelled.stdout, 'cancelled report\n');
  t.match(late.stdout, /^once had already fired, at 20/);
});

t.test('limits and fairness are set, shown and taken off', async (t) => {
  const id = await api.subscribe('limited', 'limited');
  const set = (...args) => admin('subscriptions', 'set', id, ...args);
  const rate = ['--rate-limit', '3/2d', '--burst', '2', '--rate-by', 'tenant'];
  t.match(
    await textOf(set(...rate, '--concurrency-limit', '5', '--fair-by', 'tenant')),
    /^Rate limit +1.5\/d for each tenant, burst 2\nConcurrency limit +5\nFair by +tenant\n/m,
  );
  await api.publish(
    'limited',
    range(5).map((n) => event(n, { tenant: 'a' })),
  );
  await api.receive('limited', 2);
  await api.poll('limited');
  const [shown, traced, partial] = await Promise.all([
    admin('subscriptions', 'show', id),
    admin('trace', event(4).id, '--topic', 'limited'),
    set('--burst', '3'),
  ]);
  t.match(shown.stdout, /^Waiting for a limit +3\n/m);
  t.match(traced.stdout, /waiting .*rate ?limit/i);
  failsWith(t, partial, /need --rate-limit/);
  t.has(await jsonOf(set('--no-rate-limit', '--no-fair-by', '--json')), {
    rateLimit: null,
    concurrencyLimit: { max: 5 },
    fairBy: null,
  });
});
