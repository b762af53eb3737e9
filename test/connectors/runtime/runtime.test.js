import { rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { range } from '../../../dist/src/lib/collections.js';
import { byKey, numbered } from '../../client/support.js';
import { ConnectorRig } from '../../contracts/connector-rig.js';
import { fileConnector, jsonLines, linesIn, SCRIPTED } from '../support.js';

const TRACE_ID = '4bf92f3577b34da6a3ce929d0e0e4736';
const traceparent = `00-${TRACE_ID}-00f067aa0ba902b7-01`;

let halted = 0;
const refusingOnce = {
  check: (_, { action, topic }) =>
    action === 'publish' && topic === 'halting' && ++halted === 1 ? 'not now' : undefined,
};
const rig = await ConnectorRig.start(t, {}, { filters: [refusingOnce] });
const scripted = (id, mode, config, more) => ({
  id,
  className: SCRIPTED,
  mode,
  topic: id,
  config,
  ...more,
});
const sinkOf = (id, config, more) => scripted(id, 'sink', { path: id, ...config }, more);
const writtenBy = (worker, id, count) =>
  worker.until(() => {
    const lines = linesIn(join(rig.folder, id));
    return lines.length >= count && lines;
  });

const huge = 'é'.repeat(700_000);
writeFileSync(
  join(rig.folder, 'records.json'),
  JSON.stringify([
    { id: '1', data: 'first', key: 'k', extensions: { traceparent } },
    { id: '2', data: 'when?', key: 'k', time: 'yesterday' },
    { id: '3', data: huge, key: 'k' },
    { id: '4', data: 'garbled', fault: 'it is garbled' },
    { id: '5\n', data: { last: true }, key: 'k' },
  ]),
);

const worker = await rig.startWorker([
  scripted('mixed', 'source', { records: 'records.json' }),
  sinkOf('batches', {}),
  sinkOf('singles', { single: true }),
  sinkOf('answers', { resultTopic: 'results' }, { lingerMs: 60_000, batchSize: 2 }),
]);

t.test('what cannot be an event is set aside whole, and holds up nothing', async (t) => {
  const [events, rejected] = await Promise.all([
    rig.observe('mixed'),
    rig.observe('mixed_REJECTED'),
  ]);
  await worker.until(() => events.length >= 2 && rejected.length >= 8);
  t.match(events, [
    { id: '1', source: '/connectors/mixed', type: 'scripted.record', data: 'first', traceparent },
    { id: '5 ', datacontenttype: 'application/json', data: { last: true } },
  ]);
  const partsOf = (id) => rejected.filter(({ subject }) => subject === id);
  const textOf = (id) => Buffer.concat(partsOf(id).map(({ data }) => data)).toString();
  t.strictSame([textOf('2'), textOf('3') === huge, textOf('4')], ['when?', true, 'garbled']);
  t.match(
    ['2', '3', '4'].map((id) => partsOf(id)[0].reason),
    [/"time"/, /larger|bytes/, 'it is garbled'],
  );
  const status = await worker.status('mixed', ({ refused }) => refused > 0);
  t.match(status, {
    state: 'running',
    sourcePublished: 2,
    refused: 3,
    lastError: /mixed_REJECTED/,
  });
  await worker.until(async () => (await worker.get('/offsets')).mixed === 'done');
  t.match(await rig.admin('GET', '/connector/offset?connectorId=mixed'), { offset: 'done' });
});

for (const id of ['batches', 'singles']) {
  t.test(
    `${id}: an outage costs no attempt, a refusal only its event, and order holds`,
    async (t) => {
      const good = range(200).map((n) => numbered(n, `k${n % 2}`));
      const events = good
        .toSpliced(50, 0, numbered('poison', 'k0'))
        .toSpliced(120, 0, numbered('poison', 'k1'));
      writeFileSync(join(rig.folder, `${id}.down`), '');
      await rig.client.publishBatch(id, events);
      const down = await worker.status(id, ({ failures, lag }) => failures >= 3 && lag === 202);
      t.match(down, { lastError: 'it is down', sinkProcessed: 0 });
      rmSync(join(rig.folder, `${id}.down`));

      await worker.status(id, ({ lag }) => lag === 0);
      const written = await writtenBy(worker, id, good.length);
      t.strictSame(byKey(written), byKey(good));
      t.strictSame([...new Set(written.map(({ attempt }) => attempt))], [1]);
      t.equal(
        written.some(({ batch }) => batch > 10),
        id === 'batches',
        'one key does not keep batches small',
      );
      const letters = await worker.until(async () => {
        const { entries } = await rig.admin('GET', `/admin/dead-letters?topic=${id}`);
        return entries.length >= 2 && entries;
      });
      t.strictSame(
        letters.map(({ event, reason }) => [event.data, reason]),
        Array(2).fill(['poison', 'poison is not welcome']),
      );
    },
  );
}

t.test('a sink that is asked to pause does so, and goes on without a restart', async (t) => {
  const { failures } = await worker.status('singles');
  const askedAtMs = Date.now();
  await rig.client.publish('singles', numbered('busy'));
  const { data, atMs } = (await writtenBy(worker, 'singles', 201)).at(-1);
  t.equal(data, 'busy');
  t.ok(atMs - askedAtMs >= 300, `it waited ${atMs - askedAtMs} ms`);
  t.equal((await worker.status('singles')).failures, failures);
});

t.test('a batch lingers until it is full, and a result is in the trace of its cause', async (t) => {
  const results = await rig.observe('results');
  await rig.client.publish('answers', { ...numbered(1, 'k'), id: 'cause', traceparent });
  await worker.status('answers', ({ lag }) => lag === 1);
  const reply = await rig.client.request('answers', numbered(2, 'k'));
  t.equal(reply.type, 'scripted.result');
  t.match(await writtenBy(worker, 'answers', 2), [
    { batch: 2, trace: { traceparent: TRACE_ID } },
    { batch: 2 },
  ]);
  await worker.until(() => results.length === 2);
  t.match(results[0], {
    causeid: 'cause',
    partitionkey: 'k',
    traceparent: TRACE_ID,
    raw: '{"twice":9223372036854775808}',
  });
});

t.test("the worker's metrics come in EventMesh's form, or in Prometheus's", async (t) => {
  await worker.status('answers', ({ sinkProcessed }) => sinkProcessed === 2);
  t.strictSame(await worker.get('/metrics'), { totalSourcePublished: 2, totalSinkProcessed: 403 });
  const scraped = await fetch(`${worker.url}/metrics`, {
    headers: { accept: 'text/plain;version=0.0.4' },
  });
  const lines = (await scraped.text()).split('\n');
  for (const sample of [
    'written_total{connector="batches"} 200',
    'refused_total{connector="mixed"} 3',
    'up{connector="answers"} 1',
  ])
    t.ok(lines.includes(`actormesh_connector_${sample}`), sample);
  t.match(await worker.get('/health'), {
    count: 4,
    runtimes: [{ running: true, source: SCRIPTED, sink: null }],
  });
  t.equal(await worker.kill('SIGTERM'), 0);
});

t.test('a connector that fails in any way is started again, and stops no other', async (t) => {
  const causes = {
    throws: /^cannot log in with \*\*\*$/,
    strays: /^cannot log in with \*\*\*$/,
    exits: /exited with code 3/,
    spins: /stuck/,
    swells: /memory/,
    hangs: /^the source's start has hung .*connector\.hungAfterMs/,
  };
  const faulty = Object.keys(causes).map((fault) =>
    scripted(fault, 'source', { fault, password: 'hunter2' }),
  );
  const lacking = { ...scripted('lacking', 'source'), className: './lacking.js' };
  writeFileSync(join(rig.folder, 'lacking.js'), "import 'no-such-driver';");
  writeFileSync(join(rig.folder, 'package.json'), '{"type": "module"}');
  writeFileSync(join(rig.folder, 'frozen.hung'), '');
  await rig.client.publish('frozen', numbered(1));
  const sinks = [sinkOf('healthy'), sinkOf('frozen')];
  const troubled = await rig.startWorker([...faulty, lacking, ...sinks], {
    hungAfterMs: 1000,
    stuckAfterMs: 4000,
    heapMb: 64,
  });
  for (const [id, cause] of Object.entries({ ...causes, lacking: /npm install no-such-driver$/ }))
    await t.resolves(
      troubled.status(id, ({ lastError }) => cause.test(lastError)),
      id,
    );
  await troubled.status('exits', ({ failures }) => failures >= 2);
  await rig.client.publish('healthy', numbered(1));
  t.match(await writtenBy(troubled, 'healthy', 1), [{ data: 1 }]);
  t.notMatch(troubled.stderr, 'hunter2');

  await troubled.status('frozen', ({ lastError }) => /^a write has hung/.test(lastError));
  rmSync(join(rig.folder, 'frozen.hung'));
  await troubled.status('frozen', ({ sinkProcessed }) => sinkProcessed === 1);
  t.match(linesIn(join(rig.folder, 'frozen')).at(-1), { attempt: 1 }, 'a hang costs no attempt');
  await troubled.kill();
});

t.test('nothing overtakes a publish that failed, and a stop keeps its worker alive', async (t) => {
  const rows = range(600).map((n) => ({ n, padding: 'x'.repeat(1000) }));
  writeFileSync(join(rig.folder, 'halting.jsonl'), jsonLines(rows));
  const hung = join(rig.folder, 'slow.hung');
  writeFileSync(hung, '');
  const events = await rig.observe('halting');
  const source = fileConnector('halting', 'source', 'halting', { path: 'halting.jsonl' });
  const settings = { workerId: 'slow', heartbeatMs: 200 };
  const slow = await rig.startWorker([source, sinkOf('slow')], settings);
  await rig.client.publish('slow', numbered(1));
  await slow.until(() => events.length >= rows.length && statSync(hung).size > 0);
  t.equal(events.map(({ data }) => data.n).join(), range(rows.length).join());

  const exited = slow.kill('SIGTERM');
  await sleep(6 * settings.heartbeatMs);
  await slow.until(async () =>
    (await rig.admin('GET', '/admin/connector-workers')).some(({ id }) => id === 'slow'),
  );
  rmSync(hung);
  t.equal(await exited, 0);
  t.match(linesIn(join(rig.folder, 'slow')), [{ data: 1 }]);
});

t.test('a record is set aside in parts that a low limit on events allows', async (t) => {
  const small = await ConnectorRig.start(t, { runtime: { limits: { eventBytes: 4096 } } });
  const data = 'x'.repeat(20_001);
  const records = [
    { id: '1', data },
    { id: '2', data: 'next' },
  ];
  writeFileSync(join(small.folder, 'records.json'), JSON.stringify(records));
  const rejected = await small.observe('low_REJECTED');
  const worker = await small.startWorker([scripted('low', 'source', { records: 'records.json' })]);
  await worker.until(() => rejected.length >= rejected[0]?.parts);
  t.equal(Buffer.concat(rejected.map((part) => part.data)).toString(), data);
  t.match(await worker.status('low', ({ refused }) => refused > 0), { failures: 0 });
});

t.test("the example's plugin counts and prints", async (t) => {
  const className = fileURLToPath(new URL('../../../examples/counter-plugin.js', import.meta.url));
  const counter = await rig.startWorker([
    { id: 'count', className, mode: 'both', topic: 'numbers', config: { upTo: 3 } },
  ]);
  await counter.until(() => counter.stdout.includes('{"n":3}\n'));
  t.match(counter.stdout, /\n\{"n":1\}\n\{"n":2\}\n\{"n":3\}\n$/);
});
