import { dirname } from 'node:path';
import t from 'tap';
import { findCredential } from '../../dist/src/cli/admin.js';
import { range } from '../../dist/src/lib/collections.js';
import { ADMIN_TOKEN, event } from '../support/api.js';
import { scratchFolder } from '../support/folders.js';
import { startMesh } from '../support/mesh.js';
import { eventually } from '../support/wait.js';
import { closedUrl, failsWith, run, scratchFile } from './support.js';

const { server, api } = await startMesh(t);
const VARIABLE = 'ACTORMESH_SECURITY_GATE_ADMIN_TOKEN';

const admin = (...args) =>
  run(args, { env: { ACTORMESH_URL: server.url, [VARIABLE]: ADMIN_TOKEN } });
const text = async (...args) => (await admin(...args)).stdout;
const json = async (...args) => JSON.parse(await text(...args, '--json'));
const cellsOf = (table) =>
  table
    .trimEnd()
    .split('\n')
    .map((line) => line.split(/ {2,}/));
const folderWith = (token) => dirname(scratchFile('admin-token', `${token}\n`));

/** Has a new subscription fail the events. Resolves to its id. */
async function deadLetter(topic, events, reason) {
  const id = await api.subscribe(topic, topic);
  const { count } = await api.ok('POST', `/events/publish-batch?topic=${topic}`, events);
  await api.nack(await api.receive(topic, count, { ack: false }), { deadLetter: true, reason });
  const list = () => api.admin('GET', `/dead-letters?topic=${topic}&max=1000`);
  await eventually(async () => (await list()).entries.length === count);
  return id;
}

t.test('topics are created, changed, listed, shown and deleted', async (t) => {
  const name = 'eu/orders 100%?';
  t.equal(await text('topics'), 'no topics\n');
  const flags = ['--partitions', '2', '--retention', '12h', '--retention-size', '1.5GiB'];
  const settings = { name, partitions: 2, retentionMs: 43_200_000, retentionBytes: 1.5 * 2 ** 30 };
  t.has(await json('topics', 'create', name, ...flags), settings);
  t.has(await json('topics', 'set', name, '--retention', 'unlimited'), {
    ...settings,
    retentionMs: null,
  });
  await api.publish(name, [event(1), event(2)]);
  t.match(cellsOf(await text('topics')), [
    ['TOPIC', 'PARTITIONS', 'RETENTION', 'RETENTION SIZE', 'CREATED'],
    [name, '2', 'unlimited', '1.5GiB'],
  ]);
  t.match(await text('topics', 'show', name), /^Events +2\n[^]*^PARTITION .*\n0 .*\n1 .*\n$/m);
  failsWith(t, await admin('topics', 'set', name, '--partitions', '3'), /partitions/);
  failsWith(t, await admin('topics', 'set', name, '--retention', '7'), /ms, s, m, h or d/);
  t.equal(await text('topics', 'delete', name), `deleted topic ${name}\n`);
  failsWith(t, await admin('topics', 'show', name), /there is no topic/);
});

t.test('subscriptions are listed with backlogs, paused, moved and deleted', async (t) => {
  const id = await api.subscribe('worker', 'jobs', { group: 'billing' });
  await api.subscribe('other', 'elsewhere');
  await api.publish('jobs', [event(1), event(2), event(3)]);
  const rows = cellsOf(await text('subscriptions', '--topic', 'jobs')).slice(1);
  t.strictSame(
    rows.map((row) => row.slice(0, 6)),
    [[id, 'jobs', 'billing', 'active', '3', '0']],
  );
  t.strictSame(
    (await json('subscriptions')).map(({ backlog }) => backlog),
    [3, 0],
  );

  t.equal(await text('subscriptions', 'pause', id), `paused ${id}; its backlog is 3 events\n`);
  t.match(await text('subscriptions', 'show', id), /^Members +worker\nState +paused/m);
  t.has(await json('subscriptions', 'resume', id), { paused: false });
  t.has(await json('subscriptions', 'seek', id, 'latest'), { backlog: 0 });
  t.has(await json('subscriptions', 'seek', id, '1h'), { backlog: 3 });
  t.equal(await text('subscriptions', 'delete', id), `deleted subscription ${id}\n`);
  failsWith(t, await admin('subscriptions', 'show', id), /subscription/);
});

t.test('a blocked key is shown', async (t) => {
  const id = await api.subscribe('stuck', 'stuck', { maxAttempts: 1, onExhausted: 'block' });
  await api.publish('stuck', event(1, { partitionkey: 'customer-7' }));
  await api.nack(await api.receive('stuck', 1, { ack: false }), { reason: 'no stock' });
  t.match(
    await text('subscriptions', 'show', id),
    /State +blocked[^]*\ncustomer-7 +stuck +1 .*no stock\n$/,
  );
});

t.test('a dead letter is exact for scripts and harmless on a terminal', async (t) => {
  const own =
    '{"specversion":"1.0","id":"a\u202eb","source":"s","type":"t","data":[637831257272814404,1.10]}';
  const id = await deadLetter('failed', own, '\x1b[2Jbad\nnews');
  const table = await text('dead-letters', 'failed');
  t.strictSame(cellsOf(table)[1].slice(2, 6), [id, 'a\\u202eb', 't', '1']);
  t.match(table, /^[ -~]+\n[ -~]+\[2Jbad.+news\n$/);
  t.equal(await text('dead-letters', '--topic', 'failed'), table);
  t.ok((await text('dead-letters', 'list', 'failed', '--json')).includes(`"event":${own}}`));
  t.strictSame(await json('dead-letters', 'failed', '--to', '1h'), []);

  t.equal(await text('dead-letters', 'replay', 'failed'), 'replayed 1 dead letter\n');
  t.equal((await api.receive('failed', 1))[0].event.id, 'a\u202eb');
  t.equal(await text('dead-letters', 'failed'), 'no dead letters from failed\n');
});

t.test('dead letters are paged through, and discarded only as told', async (t) => {
  await deadLetter(
    'many',
    range(600).map((id) => event(id)),
    'no',
  );
  const ids = (await json('dead-letters', 'many')).map(({ id }) => id);
  t.equal(new Set(ids).size, 600);
  t.equal(cellsOf(await text('dead-letters', 'many')).length, 601, 'under one line of headings');
  const { stderr } = await admin('dead-letters', 'many', '--limit', '2');
  t.equal(stderr, `actormesh: there are more; go on with --cursor ${ids[2]}\n`);
  t.match(await json('dead-letters', 'many', '--limit', '1', '--cursor', ids[2]), [{ id: ids[2] }]);

  const discard = async (...args) => (await json('dead-letters', 'discard', ...args)).discarded;
  failsWith(t, await admin('dead-letters', 'discard', 'many'), /say what to discard.*--all/);
  failsWith(t, await admin('dead-letters'), /name a topic/);
  t.equal(await discard('many', ids[0], ids[1]), 2);
  t.equal(await discard('--topic', 'many', ids[2]), 1);
  t.equal(await discard('many', '--subscription', 'another'), 0);
  t.equal(await discard('many', '--all'), 597);
});

t.test(
  'the token comes from the flag, the variable or the data folder, in that order',
  async (t) => {
    const topics = (args, env, cwd) => run(['topics', '--url', server.url, ...args], { env, cwd });
    const right = ['--data-dir', folderWith(ADMIN_TOKEN)];
    t.equal((await topics(right)).code, 0);
    t.equal((await topics(['--admin-token', ADMIN_TOKEN], { [VARIABLE]: 'wrong' })).code, 0);
    failsWith(
      t,
      await topics(right, { [VARIABLE]: 'wrong' }),
      /refused the admin token from ACTORMESH/,
    );
    failsWith(
      t,
      await topics([], { ACTORMESH_STORAGE_DATA: folderWith('old') }),
      /refused .*admin-token;/,
    );
    failsWith(
      t,
      await topics([], {}, scratchFolder()),
      /needs its admin token.*no data.admin-token/,
    );
    failsWith(t, await admin('topics', '--url', await closedUrl(t)), /is the server running/);
  },
);

t.test("the data folder's token is chosen only for loopback", async (t) => {
  const dataDir = folderWith('secret');
  const tokenFor = async (host) =>
    (await findCredential(new URL(`http://${host}`), { dataDir }, {})).token;
  for (const host of ['localhost', '127.0.0.1:1', '127.1', '[::1]']) {
    t.equal(await tokenFor(host), 'secret', host);
  }
  for (const host of [
    'mesh.test',
    '192.0.2.1',
    '127.0.0.1.test',
    'localhost.test',
    'localhost@a.test',
  ]) {
    t.equal(await tokenFor(host), undefined, host);
  }
});
