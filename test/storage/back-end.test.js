import t from 'tap';
import { MeshError } from '../../dist/src/index.js';
import { closedUrl } from '../cli/support.js';
import { memoryStorage } from '../simulation/world/memory-storage.js';
import { event } from '../support/api.js';
import { scratchFolder } from '../support/folders.js';
import { startMesh } from '../support/mesh.js';
import { WriteGate } from '../support/storage.js';
import { eventually } from '../support/wait.js';

const backEndOf = (ports, name = 'memory') => ({ name, open: async () => ports });

const start = (t, data, backEnd) => startMesh(t, { data, workers: 1 }, { backEnd });

const refuses = (t, data, backEnd, message) =>
  t.rejects(start(t, data, backEnd), { code: 'INVALID_CONFIG', message }, String(message));

/** Leaves a stopped mesh with one event waiting for `reader`, and resolves to its data folder. */
async function leaveMesh(t, backEnd) {
  const { server, api, data } = await start(t, scratchFolder(), backEnd);
  await api.subscribe('reader', 'orders');
  await api.publish('orders', event('kept'));
  await server.close();
  return data;
}

async function waitingIn(t, data, backEnd) {
  const { api } = await start(t, data, backEnd);
  return (await api.receive('reader', 1)).map(({ event }) => event.id);
}

t.test('a mesh whose ports are all in a back end needs nothing of its old folder', async (t) => {
  const backEnd = backEndOf(memoryStorage());
  await leaveMesh(t, backEnd);
  t.strictSame(await waitingIn(t, scratchFolder(), backEnd), ['kept']);
});

t.test('a mesh starts only with the ports that hold it', async (t) => {
  const { meta } = memoryStorage();
  const data = await leaveMesh(t, backEndOf({ meta }));
  await refuses(t, data, undefined, /kept in the back end memory \(meta\), but .* the built-in/);
  await refuses(t, data, backEndOf({ meta }, 'other'), /started with the back end other/);
  await refuses(t, data, backEndOf({ ...memoryStorage(), meta }), /memory \(meta, state, log\)/);
  await refuses(t, data, backEndOf({ meta: memoryStorage().meta }), /not hold this mesh's/);
  await refuses(t, scratchFolder(), backEndOf({ meta }), /other data is not here/);
  await refuses(t, scratchFolder(), backEndOf({ ...memoryStorage(), meta }), /kept in .*\(meta\)/);
  const nats = (await closedUrl(t)).replace('http', 'nats');
  await t.rejects(startMesh(t, { data, nats, storage: { nats: { verifySync: false } } }), {
    code: 'CANNOT_JOIN',
    message: /holds an embedded mesh/,
  });
  t.strictSame(await waitingIn(t, data, backEndOf({ meta })), ['kept'], 'and is unharmed');
});

t.test('a mesh in the built-in storage is not hidden by a back end', async (t) => {
  const data = await leaveMesh(t, undefined);
  await refuses(t, data, backEndOf(memoryStorage()), /kept in the built-in storage/);
  t.strictSame(await waitingIn(t, data, undefined), ['kept']);
});

t.test('a back end that cannot serve is refused, and closed if it was opened', async (t) => {
  const data = scratchFolder();
  let closes = 0;
  await refuses(t, data, memoryStorage(), /needs name and open/);
  await refuses(t, data, backEndOf({ close: async () => void closes++ }), /has none of meta/);
  t.equal(closes, 1);
  const down = { name: 'down', open: () => Promise.reject(new Error('no database')) };
  await t.rejects(start(t, data, down), { message: 'no database' });
});

t.test("a back end's outage is a 503, and its failure stops the server", async (t) => {
  const gate = new WriteGate();
  const { state, log } = gate.wrap({ ...memoryStorage(), mailbox: {} });
  let fail;
  let closes = 0;
  async function open(context) {
    ({ fail } = context);
    return { state, log, close: async () => void closes++ };
  }
  const { server, api } = await start(t, scratchFolder(), { name: 'flaky', open });
  gate.failOnce(({ name }) => name === 'log.append', new MeshError('UNAVAILABLE', 'it is away'));
  await t.rejects(api.publish('orders', event(1)), { status: 503 });
  t.match(await api.publish('orders', event(1)), { offset: 0, duplicate: false });

  const cause = new Error('the database was dropped');
  fail(cause);
  t.equal(await server.closed, cause);
  t.equal(closes, 1);
});

/** A meta store that gives out its entries as `change` makes them. */
function showing(meta, change) {
  return {
    get: (key) => meta.get(key).then((entry) => entry && change(entry)),
    list: async (prefix) => (await meta.list(prefix)).map(change),
    watch: (prefix, onChange) =>
      meta.watch(prefix, (own) => onChange(own.value ? change(own) : own)),
    compareAndSet: (...args) => meta.compareAndSet(...args),
    sync: () => meta.sync(),
  };
}

t.test("a flipped bit in a back end's definition, or in its key, stops the start", async (t) => {
  const { meta } = memoryStorage();
  const data = await leaveMesh(t, backEndOf({ meta }));
  for (const damage of [
    (entry) => ({
      ...entry,
      value: Buffer.from(entry.value).map((byte, at) => byte ^ (at === 30)),
    }),
    (entry) => ({ ...entry, key: entry.key.replace('s', 'r') }),
  ]) {
    const change = (entry) => (entry.key.startsWith('subscription/') ? damage(entry) : entry);
    await t.rejects(start(t, data, backEndOf({ meta: showing(meta, change) })), {
      code: 'RECORD_UNREADABLE',
      message: /definition ".ubscription\/default\/.* is damaged.*backup/,
    });
  }
  t.strictSame(await waitingIn(t, data, backEndOf({ meta })), ['kept']);
});

t.test("a flipped bit in the key of a back end's state is an error, not a new start", async (t) => {
  const ports = memoryStorage();
  const { server, api, data } = await start(t, scratchFolder(), backEndOf(ports));
  await api.admin('PUT', '/topics/orders', { partitions: 1 });
  await api.subscribe('reader', 'orders');
  await api.publish('orders', event('acked'));
  await api.receive('reader', 1);
  await server.close();

  const claim = ports.state.claim.bind(ports.state);
  ports.state.claim = async (fence) => {
    const { entries, wakeAtMs } = await claim(fence);
    const renamed = entries.map(([key, value]) => [key.replace('cursor/', 'bursor/'), value]);
    return { entries: renamed, wakeAtMs };
  };
  const again = await start(t, data, backEndOf(ports));
  await t.rejects(again.api.publish('orders', event('next')), { status: 503 });
  const isReport = (log) => log.level === 50 && /bursor.*is damaged/.test(JSON.stringify(log));
  await t.resolves(eventually(() => again.logs.some(isReport)));
});
