import { ignore } from '../../lib/async.js';
import { sleep, systemClock as clock } from '../../lib/clock.js';
import { messageOf } from '../../lib/errors.js';
import { hasCode } from '../../model/errors.js';
import type { MeshCalls, WorkerCard } from './mesh-api.js';
import type { SupervisorDependencies } from './supervisor.js';
import type { Roster } from './supervisors.js';

/** Keeps the roster at what the mesh assigns to this worker. Once the signal aborts, it leaves. */
export async function followScheduler(
  reach: () => Promise<MeshCalls>,
  card: WorkerCard,
  roster: Roster,
  { heartbeatMs, logger }: Pick<SupervisorDependencies, 'heartbeatMs' | 'logger'>,
  signal: AbortSignal,
): Promise<void> {
  let calls: MeshCalls | undefined;
  let kind: 'register' | 'heartbeat' = 'register';
  let lastCause: string | undefined;
  while (!signal.aborted) {
    try {
      calls ??= await reach();
      roster.follow(await calls.beat(kind, card));
      kind = 'heartbeat';
      lastCause = undefined;
    } catch (error) {
      if (hasCode(error, 'CONNECTOR_FENCED')) roster.follow([]);
      const cause = messageOf(error);
      if (cause !== lastCause)
        logger.warn({ cause }, "the mesh's scheduler does not hear this worker");
      lastCause = cause;
    }
    await sleep(clock, heartbeatMs, signal);
  }
  // Otherwise its silence says the same, a little later.
  await calls?.leave(card).catch(ignore);
}
