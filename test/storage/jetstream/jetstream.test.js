import { pino } from 'pino';
import t from 'tap';
import { openJetStreamStorage } from '../../../dist/src/storage/jetstream/index.js';
import { Nats } from '../../../dist/src/transport/nats/connection.js';
import { checkAgainstModel } from '../../actors/runtime/sorted-store/model.js';
import { eventLogContract } from '../../contracts/event-log.js';
import { metaStoreContract } from '../../contracts/meta-store.js';
import { stateStoreContract } from '../../contracts/state-store.js';
import { startNats } from '../../support/nats.js';

const { urls: servers } = await startNats(t);

async function connect(t, cluster) {
  const deadlineMs = Date.now() + 60_000;
  const nats = await Nats.connect(
    { servers, cluster, tls: {} },
    pino({ level: 'silent' }),
    deadlineMs,
  );
  const options = {
    nats,
    cluster,
    streams: 2,
    local: {},
    deadlineMs,
    onFatal: (error) => t.error(error),
  };
  const storage = await openJetStreamStorage(options);
  const close = () => storage.close().then(() => nats.close());
  t.teardown(close);
  return { storage, close, nats };
}

let meshes = 0;

async function open(t) {
  const cluster = `contract-${++meshes}`;
  let current = await connect(t, cluster);
  const reopen = async () => {
    await current.close();
    return (current = await connect(t, cluster)).storage;
  };
  return { storage: current.storage, reopen };
}

t.test('MetaStore', async (t) => metaStoreContract(t, open));
t.test('StateStore', async (t) => stateStoreContract(t, open));
t.test('EventLog', async (t) => eventLogContract(t, open));

t.test('a sorted store agrees with a Map across crashes and hand-offs', async (t) => {
  const { storage } = await open(t);
  await t.resolves(Promise.all([0, 1, 2].map((seed) => checkAgainstModel(storage, seed, 40))));
});

t.test('a seek fails if a stale server shows only the start of the log', async (t) => {
  const { storage, nats } = await connect(t, 'stale');
  const fence = { actor: 'partition/default/stale', shard: 0, epoch: 1 };
  await storage.log.claim(fence);
  for (const offset of [0, 1, 2]) {
    const place = { firstOffset: offset, endOffset: offset + 1, timeMs: 10 * offset };
    await storage.log.append(fence, [{ ...place, bytes: Buffer.from('x') }]);
  }
  const request = nats.request.bind(nats);
  nats.request = (asked) => {
    const query = /\.GET\./.test(asked.subject) && JSON.parse(asked.bytes);
    if (!query?.next_by_subj) return request(asked);
    return request({ ...asked, bytes: Buffer.from(JSON.stringify({ ...query, seq: 1000 })) });
  };
  await t.rejects(storage.log.seek(fence.actor, { timeMs: 5 }), { code: 'UNAVAILABLE' });
  nats.request = request;
  t.equal(await storage.log.seek(fence.actor, { timeMs: 5 }), 1);
});
