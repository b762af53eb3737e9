import { soleMember } from '../actors/cluster/membership.js';
import { adminTokenPath, ensureAdminToken } from './admin-token.js';
import type { Deployment, Startup } from './deployment.js';
import { version } from './version.js';

export async function embed({ settings, logger, processId, local }: Startup): Promise<Deployment> {
  const { nodeId = 'local', workers } = settings.runtime;
  const { data } = settings.storage;
  const given = settings.security.gate.adminToken;
  const adminToken = given ?? (await ensureAdminToken(data));
  const announce = () =>
    logger.info({ file: adminTokenPath(data) }, 'the admin token is in the data folder');
  return {
    storage: local,
    membership: soleMember({ id: nodeId, processId, workers, version }),
    adminToken,
    madeAdminToken: given === undefined ? adminToken : undefined,
    onListening: given === undefined ? announce : undefined,
  };
}
