import t from 'tap';
import { event } from '../../support/api.js';
import { startMesh } from '../../support/mesh.js';
import { eventually } from '../../support/wait.js';

t.test(
  'an event counts as new again once the window has passed, even on a quiet topic',
  async (t) => {
    const { api } = await startMesh(t, { runtime: { limits: { retryWindowMs: 200 } } });
    const startedAtMs = Date.now();
    await api.publish('quiet', event('a'));
    await eventually(async () => !(await api.publish('quiet', event('a'))).duplicate);
    t.ok(Date.now() - startedAtMs >= 200);
  },
);
