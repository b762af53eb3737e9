import { soleMember } from '../actors/cluster/membership.js';
import type { Storage } from '../storage/ports/index.js';
import { ensureAdminToken } from './admin-token.js';
import type { Deployment, Startup } from './deployment.js';
import { version } from './version.js';

export async function embed({ settings, processId }: Startup, local: Storage): Promise<Deployment> {
  const { nodeId = 'local', workers } = settings.runtime;
  const { data } = settings.storage;
  const given = settings.security.gate.adminToken;
  const adminToken = given ?? (await ensureAdminToken(data));
  return {
    storage: local,
    membership: soleMember({ id: nodeId, processId, workers, version }),
    adminToken,
    madeAdminToken: given === undefined ? adminToken : undefined,
  };
}
