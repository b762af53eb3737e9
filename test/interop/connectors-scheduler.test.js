import { appendFileSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { run } from '../cli/support.js';
import { fileConnector, jsonLines, linesIn, listed } from '../connectors/support.js';
import { ConnectorRig } from '../contracts/connector-rig.js';
import { allow, principal } from '../security/gate/support.js';
import { ADMIN_TOKEN, Api } from '../support/api.js';

const rig = await ConnectorRig.start(t);
const folder = join(rig.folder, 'shared');
mkdirSync(folder);
const define = (definition) => rig.admin('POST', '/admin/connectors', definition);
const remove = (id) => rig.admin('DELETE', `/admin/connectors?id=${id}`);
const startWorker = (workerId, more) => rig.startWorker([], { workerId, folder, ...more });
const isRunningOn =
  (worker) =>
  ({ owner, state }) =>
    owner === worker && state === 'running';

t.test('connectors move when their worker is paused, killed or stopped', async (t) => {
  let count = 0;
  const copy = async (worker) => {
    appendFileSync(join(folder, 'in.jsonl'), jsonLines(range(100).map(() => ({ n: count++ }))));
    await worker.until(() => linesIn(join(folder, 'out.jsonl')).at(-1)?.data.n === count - 1);
    await listed(rig, worker, 'out', ({ lag }) => lag === 0);
  };
  const bothOn = (worker, id) =>
    Promise.all(['in', 'out'].map((each) => listed(rig, worker, each, isRunningOn(id))));
  const events = await rig.observe('orders');
  await define(fileConnector('in', 'SOURCE', 'orders', { path: 'in.jsonl', pollMs: '20' }));
  await define({
    ...fileConnector('out', 'sink', 'orders', { path: 'out.jsonl' }),
    className: 'org.apache.eventmesh.connector.file.sink.FileSinkConnector',
  });
  t.match(await rig.admin('GET', '/admin/connectors'), [
    { id: 'in', mode: 'source', clientId: 'in', sinkClass: null, owner: null, state: 'unassigned' },
    { id: 'out' },
  ]);

  const a = await startWorker('a');
  const [first] = await bothOn(a, 'a');
  await copy(a);
  const b = await startWorker('b');
  a.child.kill('SIGSTOP');
  await bothOn(b, 'b');
  const movedAtMs = Date.now();
  await copy(b);
  t.ok(Date.now() - movedAtMs < 25_000, "the paused worker's connection gets no more events");
  a.child.kill('SIGCONT');
  await a.until(async () => (await a.get('/control/status')).length === 0);
  await t.rejects(
    rig.admin('POST', '/connector/offset', {
      connectorId: 'in',
      offset: 'x',
      generation: first.generation,
    }),
    { status: 409, code: 'CONNECTOR_FENCED' },
  );
  t.strictSame(
    (await rig.admin('GET', '/admin/connector-workers')).map(({ id }) => id),
    ['a', 'b'],
  );

  await b.kill('SIGKILL');
  await copy(a);
  const c = await startWorker('c');
  t.equal(await a.kill('SIGTERM'), 0);
  t.notMatch(await rig.admin('GET', '/admin/connector-workers'), [{ id: 'a' }], 'it has left');
  await bothOn(c, 'c');
  await copy(c);
  await c.until(() => events.length >= count);
  t.strictSame(
    events.map(({ data }) => data.n),
    range(count),
    'each is stored once',
  );
  t.strictSame(
    linesIn(join(folder, 'out.jsonl')).map(({ data }) => data.n),
    range(count),
  );

  const { stdout } = await run([
    'connectors',
    'list',
    ...['--url', `${c.url},${c.url}`, '--admin-url', `${rig.url},${c.url}`],
    '--admin-token',
    ADMIN_TOKEN,
  ]);
  t.match(
    stdout,
    /^CONNECTOR .* STATE +RATE\/S +LAG +LAST ERROR\nin +file +source +orders +c +running .*\nout +file +sink /,
  );

  t.strictSame(
    [await remove('in'), await remove('in')],
    [{ status: 'deleted' }, { error: 'not found' }],
  );
  await c.until(async () => (await c.get('/control/status')).length === 1);
  await define(fileConnector('in', 'source', 'orders', { path: 'in.jsonl' }));
  await copy(c);
  t.match(
    await c.status('in', ({ sourcePublished }) => sourcePublished >= 100),
    { sourcePublished: 100 },
    'one of the same id goes on from its offset',
  );
  await Promise.all([remove('in'), remove('out'), c.kill('SIGTERM')]);
});

t.test('new connectors go to the worker that has the fewest', async (t) => {
  const beat = (id, kind = 'register', boot = '') =>
    rig.admin('POST', `/admin/connector-workers/${kind}`, { id, address: `${id}:1`, boot });
  t.match(
    [await beat('x'), await beat('y', 'heartbeat')],
    [{ status: 'registered' }, { status: 'ok' }],
  );
  const ids = range(6).map((n) => `spread-${n}`);
  for (const id of ids) await define(fileConnector(id, 'source', 't', { path: id }));
  t.strictSame(
    [(await beat('x')).assignments.length, (await beat('y')).assignments.length],
    [3, 3],
  );
  await beat('x', 'register', 'again');
  await t.rejects(
    beat('x', 'heartbeat'),
    { code: 'CONNECTOR_FENCED' },
    'an earlier process of its id',
  );
  t.strictSame(await rig.admin('POST', '/admin/connector-workers/leave', { id: 'x' }), {
    status: 'left',
  });
  t.equal((await beat('y')).assignments.length, 6);
  await Promise.all([
    ...ids.map(remove),
    rig.admin('POST', '/admin/connector-workers/leave', { id: 'y' }),
  ]);
});

t.test('a sent definition reaches neither beyond the folder nor other variables', async (t) => {
  const outside = join(rig.folder, 'outside');
  mkdirSync(outside);
  symlinkSync(outside, join(folder, 'link'));
  symlinkSync(join(outside, 'new'), join(folder, 'dangling'));
  const env = { CONNECTOR_UP: '../outside/up', CONNECTOR_NAME: 'named' };
  const worker = await startWorker('confined', { env });
  const paths = {
    linked: 'link/a',
    dangling: 'dangling',
    up: '${CONNECTOR_UP}',
    unset: '${CONNECTOR_UNSET}',
    fine: 'new/${CONNECTOR_NAME}',
  };
  for (const [id, path] of Object.entries(paths))
    await define(fileConnector(id, 'sink', 't', { path }));
  const errorOf = async (id) => (await worker.status(id, ({ lastError }) => lastError)).lastError;
  t.match(await errorOf('linked'), /config\.path leads out/);
  t.match(await errorOf('up'), /config\.path leads out/);
  t.match(await errorOf('dangling'), /config\.path .*ENOENT/);
  t.match(await errorOf('unset'), /config\.path needs the variable CONNECTOR_UNSET/);
  await worker.running('fine');
  t.ok(existsSync(join(folder, 'new/named')));
  t.notOk(['a', 'new', 'up'].some((name) => existsSync(join(outside, name))));
  await Promise.all([...Object.keys(paths).map(remove), worker.kill('SIGTERM')]);
});

t.test(
  "of two workers with one file the later runs it, and EventMesh's controls work",
  async (t) => {
    writeFileSync(join(rig.folder, 'own.txt'), 'line\n');
    const own = fileConnector('own', 'source', 'own', { path: 'own.txt' });
    const earlier = await rig.startWorker([own], { args: [] });
    await earlier.status('own', ({ sourcePublished }) => sourcePublished === 1);
    const later = await rig.startWorker([own]);
    await earlier.status('own', ({ state }) => state === 'fenced');
    await later.running('own');
    await t.rejects(define(own), { status: 409 });

    const control = (worker, token, verb, body) =>
      new Api(worker.url, token).request('POST', `/control/${verb}`, body);
    const sent = { ...fileConnector('sent', 'sink', 't', { path: 'x' }), generation: 2 };
    t.match(await control(earlier, ADMIN_TOKEN, 'start', sent), { status: 503 }, 'it has no token');
    t.match(await control(later, 'wrong', 'start', sent), { status: 401 });
    t.match(await control(later, ADMIN_TOKEN, 'start', {}), {
      status: 400,
      text: "missing field 'id'",
    });
    t.match(await control(later, ADMIN_TOKEN, 'start', { ...sent, className: './x.js' }), {
      status: 400,
    });
    t.match(await control(later, ADMIN_TOKEN, 'start', sent), { body: { status: 'started' } });
    t.match(await later.status('sent', ({ lastError }) => lastError), {
      lastError: /connector\.folder/,
    });
    t.match(await control(later, ADMIN_TOKEN, 'start', { ...sent, generation: 1 }), {
      status: 409,
    });
    t.match(await control(later, ADMIN_TOKEN, 'stop', { id: 'own' }), {
      body: { status: 'stopped' },
    });
    t.match(await later.status('own'), { running: false, state: 'stopped' });
    await later.kill('SIGKILL');
    await listed(rig, earlier, 'sent', ({ state }) => state === 'silent');
  },
);

t.test('a run ends as soon as its offset is refused', async (t) => {
  const path = join(rig.folder, 'fenced.txt');
  writeFileSync(path, '');
  const source = fileConnector('fenced', 'source', 'fenced', { path, pollMs: 20 });
  const worker = await rig.startWorker([source], { args: [], heartbeatMs: 60_000 });
  await listed(rig, worker, 'fenced', ({ state }) => state === 'running');
  await remove('fenced');
  appendFileSync(path, 'line\n');
  const startedAtMs = Date.now();
  await worker.status('fenced', ({ state }) => state === 'fenced');
  t.ok(Date.now() - startedAtMs < 30_000, 'and not at the next heartbeat');
});

t.test(
  "a worker serves its token's tenant, and shows that it has lost its permission",
  async (t) => {
    const principals = [principal('shop', 'acme')];
    await rig.admin('PUT', '/admin/gate', { principals });
    const sink = (id) => fileConnector(id, 'sink', 't', { path: id });
    await define(sink('foreign'));
    await rig.admin('POST', '/admin/connectors?tenant=acme', sink('acme'));
    const args = ['--admin-token', ADMIN_TOKEN, '--token', 'shop-secret'];
    const worker = await startWorker('acme', { args, heartbeatMs: 300 });
    await worker.until(async () => (await worker.get('/control/status')).length > 0);
    t.strictSame(
      (await worker.get('/control/status')).map(({ id }) => id),
      ['acme'],
    );
    await worker.running('acme');
    await rig.admin('PUT', '/admin/gate', { principals, acl: [allow('shop', 't', 'SUBSCRIBE')] });
    await worker.status(
      'acme',
      ({ state, lastError }) => state === 'retrying' && /CONNECTOR/.test(lastError),
    );
    await rig.admin('PUT', '/admin/gate', { principals, acl: [allow('shop', 't')] });
    await worker.running('acme');
  },
);
