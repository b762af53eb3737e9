import { ignore } from '../../lib/async.js';
import { sleep, systemClock as clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { hasCode } from '../../model/errors.js';
import type { WorkerHeartbeat } from '../control/scheduler.js';
import type { MeshApi } from './mesh-api.js';
import type { SupervisorDependencies } from './supervisor.js';
import type { Supervisors } from './supervisors.js';

/** Sends heartbeats, and runs what the mesh assigns to this worker. Once the signal aborts, it leaves. */
export async function followScheduler(
  connect: () => Promise<MeshApi>,
  worker: WorkerHeartbeat,
  supervisors: Supervisors,
  { heartbeatMs, logger }: Pick<SupervisorDependencies, 'heartbeatMs' | 'logger'>,
  signal: AbortSignal,
): Promise<void> {
  let api: MeshApi | undefined;
  let kind: 'register' | 'heartbeat' = 'register';
  let lastCause: string | undefined;
  while (!signal.aborted) {
    try {
      api ??= await connect();
      supervisors.follow(await api.heartbeat(kind, worker));
      kind = 'heartbeat';
      lastCause = undefined;
    } catch (error) {
      if (hasCode(error, 'CONNECTOR_FENCED')) supervisors.follow([]);
      const cause = messageOf(error);
      if (cause !== lastCause)
        logger.warn({ cause }, "the mesh's scheduler does not hear this worker");
      lastCause = cause;
    }
    await sleep(clock, heartbeatMs, signal);
  }
  // If this fails, the worker's registration expires a little later.
  await api?.leave(worker).catch(ignore);
}
