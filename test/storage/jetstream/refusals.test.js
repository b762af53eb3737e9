import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'nats';
import { pino } from 'pino';
import t from 'tap';
import { openJetStreamStorage } from '../../../dist/src/storage/jetstream/index.js';
import { Nats } from '../../../dist/src/transport/nats/connection.js';
import { startNatsServer } from '../../../scripts/cluster/nats-servers.js';
import { event } from '../../support/api.js';
import { scratchFolder } from '../../support/folders.js';
import { startMesh } from '../../support/mesh.js';
import { requireNats } from '../../support/nats.js';

const command = requireNats(t);

async function startWith(t, config) {
  const folder = scratchFolder();
  const file = join(folder, 'nats.conf');
  writeFileSync(file, config);
  const server = await startNatsServer(command, ['--config', file, '-js', '--store_dir', folder]);
  t.teardown(() => server.kill());
  return server;
}

const account = (user, jetstream, permissions = '{}') =>
  `${user}: { jetstream: ${jetstream}, users: [{ user: ${user}, password: "100%", permissions: ${permissions} }] }`;
const { port } = await startWith(
  t,
  `accounts {
    free: { jetstream: enabled, users: [
      { user: free, password: "100%" }
      { user: least, password: "100%", permissions: {
        publish: ["actormesh.stops.>", "$JS.API.>"], subscribe: ["actormesh.stops.>", "_INBOX.>"]
      } }
    ] }
    ${account('small', '{ max_file: 200000 }')}
    ${account('tight', '{ max_file: 400000 }')}
    ${account('few', '{ max_streams: 1 }')}
    ${account('bounded', '{ max_bytes_required: true }')}
    ${account('mute', 'enabled', '{ publish: { deny: "$JS.API.>" } }')}
    ${account('deaf', 'enabled', '{ subscribe: { deny: "_INBOX.>" } }')}
  }`,
);
const urlOf = (user) => `nats://${user}:100%@127.0.0.1:${port}`;

/** Its deadline is beyond the test's own, so a refusal that is tried again fails the test. */
async function open(t, url, cluster, settings) {
  const deadlineMs = Date.now() + 3_600_000;
  const logger = pino({ level: 'silent' });
  const nats = await Nats.connect({ servers: [url], cluster, tls: {} }, logger, deadlineMs);
  t.teardown(() => nats.close());
  const options = { nats, cluster, streams: 1, local: {}, deadlineMs, onFatal: t.error };
  const storage = await openJetStreamStorage({ ...options, ...settings });
  t.teardown(() => storage.close());
  return { ...storage, nats };
}

async function operator(t) {
  const connection = await connect({ servers: `127.0.0.1:${port}`, user: 'free', pass: '100%' });
  t.teardown(() => connection.close());
  return (await connection.jetstreamManager()).streams;
}

/** Writes until storage refuses, and checks that it has kept all that it took. */
async function fill(t, { meta }) {
  const value = Buffer.alloc(50_000);
  let stored = 0;
  const writing = async () => {
    for (; stored < 20; stored++) await meta.compareAndSet(`key/${stored}`, 0, value);
  };
  await t.rejects(writing, { code: 'DISK_FULL', message: /^JetStream is out of storage/ });
  t.ok(stored > 0);
  t.equal((await meta.list('key/')).length, stored);
}

t.test('a full account is DISK_FULL', async (t) => fill(t, await open(t, urlOf('small'), 'full')));

t.test('so is a full server', async (t) => {
  const { url } = await startWith(t, 'jetstream { max_file_store: 200000 }');
  await fill(t, await open(t, url, 'full'));
});

t.test('so is a full stream, until its limit is raised', async (t) => {
  const streams = await operator(t);
  await open(t, urlOf('free'), 'capped');
  await streams.update('actormesh_capped_meta', { max_bytes: 200_000, discard: 'new' });
  const storage = await open(t, urlOf('free'), 'capped');
  await fill(t, storage);
  await streams.update('actormesh_capped_meta', { max_bytes: -1 });
  t.equal(await storage.meta.compareAndSet('more', 0, Buffer.alloc(50_000)), true);
});

t.test('a start does not wait out a refusal that is final', async (t) => {
  const refusals = [
    ['free', { replicas: 3 }, /replicas > 1 not supported/],
    ['few', {}, /maximum number of streams/],
    ['bounded', {}, /requires a stream config to have max bytes/],
    ['mute', {}, /does not let this user publish to \$JS\.API\.STREAM\.INFO/],
    ['deaf', {}, /does not let this user subscribe to _INBOX/],
  ];
  for (const [user, settings, message] of refusals)
    await t.rejects(open(t, urlOf(user), 'final', settings), { code: 'CANNOT_JOIN', message });

  const { url } = await startWith(t, 'max_payload: 1024');
  await t.rejects(open(t, url, 'tiny'), { code: 'CANNOT_JOIN', message: /max_payload of 1024/ });
});

t.test('a stream that would drop messages by itself is refused', async (t) => {
  const streams = await operator(t);
  await open(t, urlOf('free'), 'limited');
  const none = { max_age: 0, max_bytes: -1, max_msgs: -1 };
  for (const limit of Object.keys(none)) {
    await streams.update('actormesh_limited_data0', {
      ...none,
      [limit]: limit === 'max_age' ? 1e12 : 1e6,
    });
    await t.rejects(open(t, urlOf('free'), 'limited'), { message: new RegExp(`has a ${limit},`) });
  }
});

t.test('a request above max_payload fails like any other', async (t) => {
  const { nats } = await open(t, urlOf('free'), 'large');
  const request = { subject: 'large', bytes: Buffer.alloc(2 << 20), timeoutMs: 1 };
  await t.rejects(nats.request(request), { code: 'UNAVAILABLE', message: /MAX_PAYLOAD/ });
});

async function loseWrites(t, name) {
  const streams = await operator(t);
  const { config } = await streams.info(name);
  await streams.delete(name);
  await streams.add(config);
}

t.test('a meta stream that comes back without its writes confirms no more', async (t) => {
  const causes = [];
  const { meta } = await open(t, urlOf('free'), 'lost', { onFatal: (cause) => causes.push(cause) });
  await meta.compareAndSet('before', 0, Buffer.from('a'));
  await loseWrites(t, 'actormesh_lost_meta');
  const loss = { message: /actormesh_lost_meta has lost confirmed writes.* 2, and is now at 1;/ };
  // The third would get a sequence that is new.
  for (const key of ['a', 'b', 'c'])
    await t.rejects(meta.compareAndSet(key, 0, Buffer.from(key)), loss);
  t.match(causes, { length: 1, 0: loss });
});

t.test('a node stops when a stream comes back without its writes', async (t) => {
  const storage = { nats: { cluster: 'stops', streams: 1, verifySync: false } };
  const { api, server } = await startMesh(t, { nats: urlOf('least'), workers: 1, storage });
  await api.publish('before', event(1));
  await loseWrites(t, 'actormesh_stops_data0');
  await t.rejects(api.publish('after', event(2)));
  t.match(await server.closed, { message: 'actormesh_stops_data0 has lost confirmed writes' });
});

t.test('when it is full, a publish gets 507 and a consumer is told to try again', async (t) => {
  const storage = { nats: { cluster: 'tight', streams: 1, verifySync: false } };
  const { api } = await startMesh(t, { nats: urlOf('tight'), workers: 1, storage });
  await api.admin('PUT', '/topics/a', { partitions: 1 });
  await api.subscribe('c', 'a');
  await api.publish('a', event('first'));
  const [{ deliveryId }] = await api.receive('c', 1, { ack: false });
  const refusalOf = async (request) => {
    for (let serial = 0; serial < 2000; serial++) await request(serial);
  };
  const data = 'x'.repeat(20_000);
  await t.rejects(
    refusalOf((serial) => api.publish('a', event(serial, { data }))),
    { status: 507, code: 'DISK_FULL' },
  );
  // Small ones take what is left.
  await t.rejects(
    refusalOf((serial) => api.publish('a', event(serial))),
    { status: 507 },
  );
  const extend = () => api.ok('POST', '/events/extend', { deliveryId });
  await t.rejects(refusalOf(extend), { status: 503, code: 'STORAGE_FULL' });
});
