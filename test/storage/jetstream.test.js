import { pino } from 'pino';
import t from 'tap';
import { openJetStreamStorage } from '../../dist/src/storage/jetstream/index.js';
import { Nats } from '../../dist/src/transport/nats/connection.js';
import { eventLogContract } from '../contracts/event-log.js';
import { metaStoreContract } from '../contracts/meta-store.js';
import { stateStoreContract } from '../contracts/state-store.js';
import { startNats } from '../support/nats.js';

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
  return { storage, close };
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
