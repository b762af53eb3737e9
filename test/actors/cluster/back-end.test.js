import t from 'tap';
import { memoryStorage } from '../../simulation/world/memory-storage.js';
import { event } from '../../support/api.js';
import { settled } from '../../support/cluster.js';
import { startMesh } from '../../support/mesh.js';
import { startNats } from '../../support/nats.js';

const { urls } = await startNats(t);

t.test('the nodes of a cluster all have the same shared back end', async (t) => {
  const ports = memoryStorage();
  const backEnd = { name: 'memory', shared: true, open: async () => ports };
  const join = async (id, own) => ({
    id,
    ...(await startMesh(t, { nats: urls, nodeId: id, workers: 1 }, { backEnd: own })),
  });
  const [a, b] = await Promise.all([join('a', backEnd), join('b', backEnd)]);
  await settled([a, b]);
  await a.api.subscribe('reader', 'orders');
  await a.api.publish('orders', event('shared'));
  t.match(await b.api.receive('reader', 1), [{ event: { id: 'shared' } }]);

  for (const [own, message] of [
    [undefined, /kept in the back end memory/],
    [{ ...backEnd, shared: false }, /memory is not shared/],
    [{ ...backEnd, open: async () => memoryStorage() }, /not hold this mesh's definitions/],
  ]) {
    await t.rejects(join('c', own), { code: 'INVALID_CONFIG', message });
  }
});
