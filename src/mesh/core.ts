import type { QueryNodes } from '../actors/cluster/scatter-gather.js';
import type { Bridge } from '../agents/bridge/bridge.js';
import type { OpenTasks } from '../agents/open-tasks.js';
import type { Backlogs } from '../delivery/backlogs.js';
import type { Writer } from '../publishing/writer.js';
import type { Access, RequestContext } from '../security/gate/index.js';
import type { MeshDependencies } from './dependencies.js';
import type { OpenRequests } from './open-requests.js';
import type { FullDisk } from './publish/full-disk.js';

/** What the parts of the facade share. */
export interface OperationDependencies extends MeshDependencies {
  readonly openRequests: OpenRequests;
  readonly openTasks: OpenTasks;
  readonly bridge: Bridge;
  readonly backlogs: Backlogs;
  readonly fullDisk: FullDisk;
  readonly writer: Writer;
  /** For a definition that nodes act on without asking its owner: has them all catch up. */
  readonly spreadDefinitions: QueryNodes<null, void>;
}

/** For a write that does not go through the writer. */
export async function checkDisk(
  { writer, fullDisk }: OperationDependencies,
  context: RequestContext,
): Promise<void> {
  await writer.checkDisk().catch((error: unknown) => fullDisk.rethrow(context, error));
}

export async function checkAdmin(
  { gate }: OperationDependencies,
  context: RequestContext,
  access: Omit<Access, 'operation'>,
): Promise<void> {
  await gate.check(context, { operation: 'ADMIN', ...access });
}
