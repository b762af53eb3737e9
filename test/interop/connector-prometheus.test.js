import t from 'tap';
import { linesOf } from '../../dist/src/connectors/plugins/prometheus/exposition.js';
import { ConnectorRig } from '../contracts/connector-rig.js';
import { startScene, startStandIn } from './web-support.js';

const samplesOf = (page) => [...linesOf(page)].map(({ sample }) => sample);

t.test('a value keeps its digits, and becomes JSON', async (t) => {
  const values = {
    '18446744073709551615': '18446744073709551615',
    '1.7976931348623157e+308': '1.7976931348623157e+308',
    '-0.10': '-0.10',
    '+007.': '7',
    '.5E3': '0.5E3',
    NaN: '"NaN"',
    Nan: '"NaN"',
    Inf: '"+Inf"',
    '-Infinity': '"-Inf"',
  };
  for (const [written, json] of Object.entries(values))
    t.equal(samplesOf(`a ${written}`)[0].value, json);
});

t.test('labels are unescaped once, whatever they hold and are called', async (t) => {
  const [{ labels }] = samplesOf(String.raw`a { b = "\\n\n\"} 1,#é" , __proto__="", } 1`);
  t.strictSame(Object.entries(labels), [
    ['b', '\\n\n"} 1,#é'],
    ['__proto__', ''],
  ]);
});

t.test('a sample belongs to the family that was declared for it', async (t) => {
  const page = '# TYPE a summary\r\na{} 1\n\na_sum 1\na_bucket 1\n# TYPE b gauge\nb_sum 1\nb 1';
  t.strictSame(
    samplesOf(page).map(({ family, type }) => `${family} ${type}`),
    ['a summary', 'a summary', 'a_bucket untyped', 'b_sum untyped', 'b gauge'],
  );
});

t.test('a broken line is no sample', async (t) => {
  const values = ['a', 'a .', 'a one', 'a 1 2 3', 'a 1 1.5', `a 1 ${'9'.repeat(20)}`, '1a 1'];
  const labels = ['a{b="1" 1', 'a{b=1} 1', 'a{b="1" c="2"} 1', 'a{b="1",b="2"} 1', 'a{b="\\"} 1'];
  for (const line of [...values, ...labels]) t.strictSame(samplesOf(line), [undefined], line);
});

t.test("the mesh's own metrics, through a kill and with a wrong token", async (t) => {
  const rig = await ConnectorRig.start(t);
  const topic = 'metrics';
  const events = await rig.observe(topic);
  const rejected = await rig.observe(`${topic}_REJECTED`);
  const name = 'a "name"\\';
  await rig.client.consume({ topic: 'orders', group: name }, () => {});
  await rig.client.publish('orders', { source: 'test', type: 'test' });
  const config = { url: `${rig.url}/metrics`, token: '${TOKEN}', intervalMs: 500 };
  const start = (TOKEN) =>
    rig.startWorker([{ id: 'own', className: 'prometheus', mode: 'source', topic, config }], {
      env: { TOKEN },
    });

  const first = await start('test-admin-token');
  await first.until(() => events.some(({ data }) => data.labels.name === name));
  const bucket = await first.until(() => events.find(({ data }) => data.labels.le === '+Inf'));
  t.has(bucket, {
    type: 'prometheus.sample',
    subject: `${bucket.data.family}_bucket`,
    partitionkey: bucket.data.family,
    data: { type: 'histogram' },
  });
  await first.kill('SIGKILL');

  const killedAt = new Date().toISOString();
  const second = await start('test-admin-token');
  await second.until(() => events.some(({ time }) => time > killedAt));
  t.equal(await second.kill('SIGTERM'), 0);
  t.equal(new Set(events.map(({ id }) => id)).size, events.length, 'no id comes twice');
  t.strictSame(rejected, [], 'every line is read');

  const misled = await start('not-the-token');
  const status = await misled.status('own', ({ lastError }) => lastError !== null);
  t.match(status.lastError, 'config.token');
  t.notMatch(JSON.stringify(status) + misled.stderr, 'not-the-token');
});

t.test('an exporter with awkward pages', async (t) => {
  const pages = {
    '/odd': 'big 18446744073709551615 1700000000123\nbroken{ 1\nratio NaN\nunwanted 1\n',
    '/long': Array.from({ length: 2500 }, (_, n) => `a{n="${n}"} ${n}\n`).join(''),
    '/up': 'up 1\n',
  };
  const { url, outage } = await startStandIn(t, ({ url }, response) => {
    response.setHeader('content-type', url in pages ? 'text/plain; version=0.0.4' : 'text/html');
    if (url === '/stalled') response.write('a 1');
    else response.end(pages[url]);
  });
  const once = { intervalMs: 3_600_000 };
  const { rig, worker, errorOf } = await startScene(t, 'prometheus', 'source', {
    odd: { url: `${url}/odd`, prefixes: 'b,ratio', ...once },
    long: { url: `${url}/long`, ...once },
    up: { url: `${url}/up`, intervalMs: 100 },
    html: { url },
    stalled: { url: `${url}/stalled`, timeoutMs: 200 },
  });
  const topics = ['odd', 'odd_REJECTED', 'long', 'up'];
  const [odd, rejected, long, up] = await Promise.all(topics.map((id) => rig.observe(id)));

  t.has(await worker.until(() => rejected[0]), { reason: 'line 2 is not a sample' });
  await worker.until(() => odd.length >= 2 && long.length >= 2500);
  t.match(
    odd.toSorted((a, b) => a.id.localeCompare(b.id)),
    {
      length: 2,
      0: { raw: '"value":18446744073709551615}', time: '2023-11-14T22:13:20.123Z' },
      1: { data: { name: 'ratio', value: 'NaN' } },
    },
  );
  t.ok(long.every(({ data }, n) => data.value === n));
  t.match(await errorOf('html'), /config\.url.*text\/html/);
  t.match(await errorOf('stalled'), 'config.timeoutMs');

  await outage.begin();
  await errorOf('up', /ECONNREFUSED/);
  const backAt = new Date().toISOString();
  await outage.end();
  t.ok(await worker.until(() => up.some(({ time }) => time > backAt)), 'it outlives an outage');
});
