import t from 'tap';
import { startSyncedNats } from '../../compat/nats-store.js';
import { event } from '../../support/api.js';
import { persist, settled } from '../../support/cluster.js';
import { memoryBroker } from '../../support/memory-broker.js';
import { startMesh } from '../../support/mesh.js';
import { requireNats } from '../../support/nats.js';
import { eventually } from '../../support/wait.js';

requireNats(t);
const nats = await startSyncedNats();
t.teardown(() => nats.kill());

const runtime = { graceMs: 600, topicDefaults: { partitions: 1 } };
const keyed = (id) => event(id, { partitionkey: id });

/** Each starts a mesh, and resolves to its nodes. `earlier` are those of its last start. */
const MESHES = {
  embedded: async (t, deps, earlier) => [
    await startMesh(t, { workers: 1, runtime, data: earlier?.[0].data }, deps),
  ],
  async 'in a cluster that loses every disk'(t, deps) {
    const options = { nats: nats.url, workers: 1, runtime, storage: { nats: { streams: 1 } } };
    const start = async (id) => ({ id, ...(await startMesh(t, { ...options, nodeId: id }, deps)) });
    const nodes = await Promise.all(['a', 'b'].map(start));
    await settled(nodes);
    return nodes;
  },
};

for (const [name, start] of Object.entries(MESHES)) {
  t.test(`a dead letter that a broker refuses is kept, and delays no other, ${name}`, async (t) => {
    const real = memoryBroker();
    let isCompacted = true;
    const claim = async (place) => ({
      ...(await real.claim(place)),
      needsKeys: isCompacted && place.topic.name === 'orders_DLQ',
    });
    const deps = { broker: () => ({ ...real, claim }) };
    const stored = () =>
      (real.topics.get('orders_DLQ')?.logs[0].records ?? []).map(
        ({ value }) => JSON.parse(Buffer.from(value)).id,
      );
    async function deadLetter([{ api }], ...events) {
      await persist(() => api.publish('orders', events));
      const entries = await api.receive('reader', events.length, { ack: false });
      await api.nack(entries, { deadLetter: true });
      const { id } = events.at(-1);
      await eventually(() => stored().includes(id), `the dead letter ${id}`, 15_000);
    }

    const first = await start(t, deps);
    await first[0].api.subscribe('reader', 'orders');
    await deadLetter(first, keyed('before'), event('keyless'), keyed('alongside'));
    await deadLetter(first, keyed('later'));
    t.strictSame(stored(), ['before', 'alongside', 'later']);
    t.match(
      first.flatMap(({ logs }) => logs).filter(({ msg }) => /keeps failing/.test(msg)),
      { length: 1, 0: { target: 'topic/default/orders_DLQ', cause: /compacted/ } },
      'it is logged once, with the reason',
    );
    await Promise.all(first.map(({ server }) => server.close()));

    isCompacted = false;
    const second = await start(t, deps, first);
    await eventually(() => stored().includes('keyless'), 'the refused dead letter');
    await deadLetter(second, keyed('last'));
    t.strictSame(stored(), ['before', 'alongside', 'later', 'keyless', 'last']);
  });
}
