import t from 'tap';
import { event } from '../../support/api.js';
import { freshClusterName, settled, spawnNode } from '../../support/cluster.js';
import { startNats } from '../../support/nats.js';

const { urls } = await startNats(t);

t.test('dropping the stored rules does not open a node whose settings differ', async (t) => {
  const cluster = freshClusterName();
  const env = { ACTORMESH_SECURITY_GATE_PRINCIPALS: '[]' };
  const [closed, open] = await Promise.all([
    spawnNode(t, { id: 'a', urls, cluster, env }),
    spawnNode(t, { id: 'b', urls, cluster }),
  ]);
  await settled([closed, open]);
  await closed.api.admin('PUT', '/gate', { principals: [] });
  await t.rejects(closed.api.admin('DELETE', '/gate'), {
    code: 'GATE_CONFLICT',
    message: /node b/,
  });
  await t.rejects(open.api.publish('t', event(1)), { status: 401 });
  await closed.api.admin('DELETE', '/gate?open=true');
  await t.resolves(open.api.publish('t', event(1)));
});
