import { Redis } from 'ioredis';
import t from 'tap';
import { range } from '../../dist/src/lib/collections.js';
import { startRedis } from '../../scripts/servers/redis.js';
import { connectorContract } from '../contracts/connector.js';
import { certificate } from '../support/certificates.js';
import { scratchFolder } from '../support/folders.js';
import { EXACT, EXACT_EVENT, Stage, TRACE_ID, TRACEPARENT } from './connector-brokers.js';
import { requireProgram } from './support.js';

const own = certificate('redis');
const server = await startRedis(requireProgram(t, 'redis-server'), scratchFolder(), own);
const { port, password } = server;
const redis = new Redis({
  host: '127.0.0.1',
  port,
  password,
  maxRetriesPerRequest: null,
  retryStrategy: () => 50,
});
// It is away on purpose now and then.
redis.on('error', () => {});
t.teardown(async () => {
  redis.disconnect();
  await server.stop();
});

const url = `redis://127.0.0.1:${port}`;
const on = (stream, settings) => ({ url, password, stream, ...settings });
const fieldsIn = async (stream) => (await redis.xrange(stream, '-', '+')).map(([, items]) => items);

connectorContract(t, {
  className: 'redis',
  outage: { begin: server.stop, end: server.start },
  source: () => ({
    config: on('in', { field: 'item' }),
    secret: { setting: 'password' },
    put: (items) =>
      Promise.all(items.map((item) => redis.xadd('in', '*', 'item', JSON.stringify(item)))),
  }),
  sink: () => ({
    config: { url: `redis://:${encodeURIComponent(password)}@127.0.0.1:${port}`, stream: 'out' },
    secret: { setting: 'url', wrong: (secret) => `redis://:${secret}@127.0.0.1:${port}` },
    read: async () => (await fieldsIn('out')).map(([, text]) => JSON.parse(text).data),
  }),
});

t.test('sources', async (t) => {
  await redis.xadd('shapes', '1-1', 'user', 'é', '__proto__', '007', 'traceparent', TRACEPARENT);
  await redis.xadd('shapes', '1-2', 'twice', 'a', 'twice', 'b');
  await redis.xadd('shapes', '1-3', 'body', Buffer.of(0xff));
  await redis.xadd('shapes', '1-4', 'cloudevent', EXACT_EVENT);
  await redis.xadd('shapes', '18446744073709551615-1', 'body', EXACT, 'user', 'last');
  await redis.xadd('late', '*', 'n', 'old');
  await Promise.all(range(2500).map((n) => redis.xadd('long', '*', 'n', n)));
  await redis.set('text', 'no stream');
  const connectors = {
    all: ['source', on('shapes')],
    one: ['source', on('shapes', { field: 'body', key: 'user' })],
    late: ['source', on('late', { from: 'latest' })],
    long: ['source', on('long', { url: `rediss://127.0.0.1:${server.securePort}` })],
    text: ['source', on('text')],
    database: ['source', on('shapes', { url: `${url}/99` })],
  };
  const stage = await Stage.open(t, 'redis', connectors, {
    env: { NODE_EXTRA_CA_CERTS: own.certFile },
  });

  const all = await stage.events('all', 3);
  const first = all.find(({ id }) => id === '1-1');
  t.has(first, {
    type: 'redis.record',
    subject: 'shapes',
    partitionkey: 'shapes',
    traceparent: TRACEPARENT,
  });
  t.match(first.raw, '"data":{"user":"é","__proto__":"007",', 'fields stay text');
  t.equal(all.find(({ id }) => id === 'x').raw, EXACT_EVENT);
  t.match(await stage.faults('all', 2), [/not UTF-8/, /two fields/]);

  const one = await stage.events('one', 2);
  t.equal(one.find(({ id }) => id === '1-3').data_base64, '/w==');
  t.match(
    one.find(({ partitionkey }) => partitionkey === 'last'),
    { id: '18446744073709551615-1', raw: EXACT },
  );
  t.match(await stage.faults('one', 3), [/no field body/, /no field body/, /two fields/]);

  const numbers = (await stage.events('long', 2500)).map(({ data }) => Number(data.n));
  t.strictSame(numbers, range(2500), 'many pages come in order, over TLS');
  await stage.failure('text', /config\.stream: WRONGTYPE/);
  await stage.failure('database', /config\.url: .*DB index/);

  await stage.worker.running('late');
  await stage.whileStopped(async () => {
    await redis.xadd('late', '*', 'n', 'new');
    for (const n of ['lost', 'kept']) await redis.xadd('long', 'MAXLEN', 1, '*', 'n', n);
  });
  t.match(
    await stage.events('late', 1),
    [{ data: { n: 'new' } }],
    '`latest` is where it first started',
  );
  t.strictSame((await stage.events('long', 2501)).at(-1).data, { n: 'kept' });
  await stage.failure('long', /long was trimmed past/);

  await redis.multi().del('late').xadd('late', '1-1', 'n', 'anew').exec();
  t.match((await stage.events('late', 2))[1], { id: '1-1' }, 'a new stream may have lower ids');
});

t.test('sinks', async (t) => {
  const stage = await Stage.open(t, 'redis', {
    exact: ['sink', on('exact')],
    capped: ['sink', on('capped', { maxLength: 10 })],
  });
  await Promise.all(['exact', 'capped'].map((id) => stage.worker.running(id)));

  await redis.config('SET', 'maxmemory', 1);
  await stage.publish('exact', EXACT_EVENT);
  await stage.failure('exact', /OOM/);
  await redis.config('SET', 'maxmemory', 0);
  const fields = await stage.worker.until(async () => (await fieldsIn('exact'))[0]);
  t.strictSame(
    fields.slice(0, 3),
    ['cloudevent', EXACT_EVENT, 'traceparent'],
    'a full server is an outage',
  );
  t.match(fields[3], TRACE_ID);

  await stage.rig.client.publishBatch(
    'capped',
    range(500).map((n) => ({ source: 's', type: 't', partitionkey: 'k', data: n })),
  );
  await stage.worker.until(async () =>
    (await fieldsIn('capped')).at(-1)?.[1].includes('"data":499'),
  );
  t.ok((await redis.xlen('capped')) <= 110);
});
