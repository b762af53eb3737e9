import { gunzipSync, gzipSync } from 'node:zlib';
import { S3 } from '@aws-sdk/client-s3';
import t from 'tap';
import { S3Bucket as Reader } from '../../dist/src/connectors/plugins/s3/bucket.js';
import { recordsOf } from '../../dist/src/connectors/plugins/s3/object.js';
import { readBucket } from '../../dist/src/connectors/plugins/s3/source.js';
import { range } from '../../dist/src/lib/collections.js';
import { startSeaweedFs } from '../../scripts/servers/seaweedfs.js';
import { connectorContract } from '../contracts/connector.js';
import { scratchFolder } from '../support/folders.js';
import { eventually } from '../support/wait.js';
import { EXACT, EXACT_EVENT, Stage } from './connector-brokers.js';
import { startRelay } from './relay.js';
import { requireProgram } from './support.js';

const Bucket = 'events';
const MIB = 1024 * 1024;

const server = await startSeaweedFs(requireProgram(t, 'weed'), scratchFolder());
const { port, credentials } = server;
const at = (port) => ({ endpoint: `http://127.0.0.1:${port}`, region: 'us-east-1' });
const store = new S3({ ...at(port), credentials: { ...credentials }, forcePathStyle: true });
t.teardown(async () => {
  store.destroy();
  await server.stop();
});

const on = (prefix, settings) => ({
  ...at(port),
  ...credentials,
  bucket: Bucket,
  prefix,
  ...settings,
});
const put = (Key, Body) =>
  store.putObject({ Bucket, Key, Body, ContentLength: Buffer.byteLength(Body) });
const linesOf = (values) => values.map((value) => `${JSON.stringify(value)}\n`).join('');
await eventually(() => store.createBucket({ Bucket }).catch(() => false), 'a bucket');
await eventually(() => put('probe', 'x').catch(() => false), 'a volume');

async function objectsUnder(Prefix) {
  const { Contents = [] } = await store.listObjectsV2({ Bucket, Prefix });
  const fetchOne = async ({ Key }) => {
    const { Body } = await store.getObject({ Bucket, Key });
    return { key: Key, bytes: Buffer.from(await Body.transformToByteArray()) };
  };
  return Promise.all(Contents.map(fetchOne));
}

/** The plugin by itself, so that it can be left at any batch. It ends once nothing waits. */
async function* batchesOf(prefix, position, settings) {
  const config = on(prefix, { order: 'time', lateMs: 0, pollMs: 10, ...settings });
  for await (const batch of readBucket(config, {
    position,
    signal: new AbortController().signal,
  })) {
    if (batch.position) yield batch;
    if (batch.lag === 0) return;
  }
}

async function readAll(...args) {
  const batches = [];
  for await (const batch of batchesOf(...args)) batches.push(batch);
  return {
    batches,
    records: batches.flatMap(({ records }) => records),
    position: batches.at(-1)?.position,
  };
}

connectorContract(t, {
  className: 's3',
  async source(t) {
    const relay = await startRelay(t, port);
    return {
      config: on('in/', { ...at(relay.port), pollMs: 50 }),
      outage: relay.outage,
      secret: { setting: 'secretAccessKey' },
      // Each key sorts before all earlier ones.
      put: (items) => put(`in/${9_999_999 - items[0].n}.jsonl`, linesOf(items)),
    };
  },
  async sink(t) {
    const relay = await startRelay(t, port);
    return {
      config: on('out/', at(relay.port)),
      outage: relay.outage,
      secret: { setting: 'secretAccessKey' },
      read: async () =>
        (await objectsUnder('out/')).flatMap(({ bytes }) =>
          String(bytes)
            .trimEnd()
            .split('\n')
            .map((line) => JSON.parse(line).data),
        ),
    };
  },
});

t.test('objects of every kind', async (t) => {
  const awkward = 'kinds/a b+c%20&<é🎉>?#.json';
  await put(awkward, EXACT);
  await put(
    'kinds/lines.jsonl',
    `\ufeff${EXACT}\r\n\nnot JSON\n"${'x'.repeat(9 * MIB)}"\n${EXACT_EVENT}`,
  );
  await put('kinds/notes.txt.gz', gzipSync('1\ntwo\n'));
  await put('kinds/broken.jsonl.gz', 'no gzip');
  await put('kinds/image.png', Buffer.of(0x89, 0x50));
  await put('kinds/empty.jsonl', '');
  await put('kinds/folder/', '');
  const stage = await Stage.open(t, 's3', {
    kinds: ['source', on('kinds/', { pollMs: 50 })],
    missing: ['source', on('x', { bucket: 'missing' })],
  });
  const events = await stage.events('kinds', 6);
  const from = (key) => events.filter(({ subject }) => subject === key);
  t.match(from(awkward), [{ type: 's3.record', partitionkey: awkward, raw: EXACT }]);
  t.match(from('kinds/lines.jsonl'), [{ id: /^kinds\/lines.jsonl:\w+:0$/, raw: EXACT }]);
  t.equal(events.find(({ id }) => id === 'x').raw, EXACT_EVENT);
  t.strictSame(
    from('kinds/notes.txt.gz').map(({ data }) => data),
    ['1', 'two'],
  );
  t.equal(from('kinds/image.png')[0].data_base64, 'iVA=');
  t.match(await stage.faults('kinds', 3), [
    /more than 8388608 bytes/,
    /not JSON/,
    /not valid gzip/,
  ]);
  await stage.failure('missing', /config\.bucket/);

  await put(awkward, '"replaced"');
  t.strictSame(
    (await stage.events('kinds', 7)).slice(6).map(({ data }) => data),
    ['replaced'],
  );
});

for (const [name, pack] of [
  ['large.jsonl', String],
  ['large.jsonl.gz', gzipSync],
]) {
  t.test(`${name} is resumed in its middle, with the same records`, async (t) => {
    const values = range(3000).map((n) => ({ n, text: 'é'.repeat(1500) }));
    await put(`${name}/${name}`, pack(linesOf(values)));
    const { batches, records } = await readAll(`${name}/`);
    t.ok(
      records.length === 3000 &&
        records.every(({ data }, n) => data.text === JSON.stringify(values[n])),
    );
    t.ok(
      batches.every(({ records }) => records.length < 800),
      'in batches of about 2 MiB',
    );
    const idsOf = (records) => records.map(({ id }) => id);
    const resumed = await readAll(`${name}/`, batches[0].position);
    t.strictSame(idsOf(resumed.records), idsOf(records.slice(batches[0].records.length)));
    t.strictSame((await readAll(`${name}/`, resumed.position)).records, []);
  });
}

t.test(
  'an object that is replaced while it is read is never mixed with its successor',
  async (t) => {
    await put('replaced/a.txt', `${'old'.repeat(1000)}\n`.repeat(3000));
    const records = [];
    for await (const batch of batchesOf('replaced/')) {
      if (records.length === 0) await put('replaced/a.txt', `${'new'.repeat(1000)}\n`.repeat(3000));
      records.push(...batch.records);
    }
    t.match(records.pop(), { fault: /replaced before it was read/ });
    t.ok(records.every(({ data }) => data === 'old'.repeat(1000)));
  },
);

t.test('an outage in the middle of a gzip object is not taken for its fault', async (t) => {
  const bucket = {
    async *read() {
      yield gzipSync('half a line').subarray(0, 15);
      await Promise.reject(new Error('connection reset'));
    },
  };
  const object = { key: 'a.txt.gz', etag: 'e', timeMs: 0, size: 100 };
  await t.rejects(recordsOf(bucket, object, 0).next(), { message: 'connection reset' });
});

t.test('a listing of several pages, and what comes after it', async (t) => {
  const keys = range(1050).map((n) => `many/${1000 + n} +.jsonl`);
  const waiting = keys.values();
  await Promise.all(
    range(8).map(async () => {
      for (const key of waiting) await put(key, key === keys[0] || key === keys.at(-1) ? '1' : '');
    }),
  );
  const subjectsOf = ({ records }) => records.map(({ subject }) => subject);
  const [byTime, byKey] = [
    await readAll('many/'),
    await readAll('many/', undefined, { order: 'key' }),
  ];
  for (const read of [byTime, byKey]) {
    t.equal(read.batches.length, keys.length);
    t.strictSame(subjectsOf(read), [keys[0], keys.at(-1)]);
  }
  const [low, high] = ['many/0000.json', 'many/2000.json'];
  await eventually(() => Date.now() > JSON.parse(byTime.position).floor.timeMs + 1000);
  for (const key of [low, high]) await put(key, '1');
  t.strictSame(subjectsOf(await readAll('many/', byTime.position)), [low, high]);
  t.strictSame(subjectsOf(await readAll('many/', byKey.position, { order: 'key' })), [high]);

  // Amazon gives a multipart upload the time of its start. Here the object is
  // kept from the listings until more than a thousand newer ones have been read.
  const { list } = Reader.prototype;
  const hidden = t.capture(Reader.prototype, 'list', async function* (...args) {
    for await (const object of list.apply(this, args)) if (object.key !== keys[0]) yield object;
  });
  const without = await readAll('many/');
  hidden.restore();
  t.strictSame(subjectsOf(await readAll('many/', without.position)), [keys[0]]);
});

t.test("a sink's keys hold the time in UTC, and nothing of an event", async (t) => {
  const options = { env: { TZ: 'Pacific/Kiritimati' } };
  const stage = await Stage.open(
    t,
    's3',
    { zipped: ['sink', on('zipped/', { gzip: true })] },
    options,
  );
  await stage.worker.running('zipped');
  const text = EXACT_EVENT.replace(
    '"id":"x"',
    '"id":"../up","subject":"/root","partitionkey":"../k"',
  );
  const beforeMs = Date.now();
  await stage.publish('zipped', text);
  const { key, bytes } = await stage.worker.until(async () => (await objectsUnder('zipped/'))[0]);
  const name =
    /^zipped\/(\d{4})\/(\d\d)\/(\d\d)\/(\d\d)(\d\d)(\d\d)(\d{3})-[\da-f]{16}\.jsonl\.gz$/;
  const timeMs = Date.parse(key.replace(name, '$1-$2-$3T$4:$5:$6.$7Z'));
  t.ok(timeMs >= beforeMs && timeMs <= Date.now(), key);
  t.equal(String(gunzipSync(bytes)), `${text}\n`);
});
