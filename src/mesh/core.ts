import type { Consult } from '../actors/runtime/council.js';
import { MeshError } from '../model/errors.js';
import { checkLabel } from '../model/names.js';
import type { Access, RequestContext } from '../security/gate/index.js';
import type { Bridge } from './agents/bridge/bridge.js';
import type { OpenTasks } from './agents/open-tasks.js';
import type { Backlogs } from './backlogs.js';
import type { OpenRequests } from './open-requests.js';
import type { MeshParts } from './parts.js';
import type { Writer } from './writer.js';

/** What the parts of the facade share. */
export interface Core extends MeshParts {
  readonly openRequests: OpenRequests;
  readonly openTasks: OpenTasks;
  readonly bridge: Bridge;
  readonly backlogs: Backlogs;
  readonly writer: Writer;
  /** For a definition that nodes act on without asking its owner: has them all catch up. */
  readonly spreadDefinitions: Consult<null, void>;
}

export async function checkAdmin(
  { gate }: Core,
  context: RequestContext,
  access: Omit<Access, 'operation'>,
): Promise<void> {
  await gate.check(context, { operation: 'ADMIN', ...access });
}

/** A client id belongs to the principal that first used it. The gate keeps the others out. */
export async function claimClientId(
  { gate, policy }: Core,
  context: RequestContext,
  clientId: string,
): Promise<void> {
  const { tenant, principal, isOperator } = context;
  checkLabel(clientId, 'clientId');
  if (gate.isOpen || isOperator || (await policy.claim(tenant, clientId, principal)) === principal)
    return;
  throw new MeshError('FORBIDDEN', 'forbidden: the clientId belongs to another principal');
}

/**
 * For uses other than subscribing. An id without subscriptions guards nothing, and claiming each
 * would have no bound; one with them may date from a time when the mesh was open.
 */
export async function adoptClientId(
  core: Core,
  context: RequestContext,
  clientId: string,
): Promise<void> {
  checkLabel(clientId, 'clientId');
  await core.catalog.fresh();
  if (core.catalog.subscriptionsOf(context.tenant, clientId).length > 0)
    await claimClientId(core, context, clientId);
}
