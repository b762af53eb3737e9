import { hostname } from 'node:os';
import { ignore } from '../../model/async.js';
import { sleep, systemClock as clock } from '../../model/clock.js';
import {
  type Assignment,
  checkNames,
  classOf,
  type Definition,
  directionsOf,
} from '../../model/connector.js';
import { hasCode, MeshError, messageOf } from '../../model/errors.js';
import { builtIn, isModulePath } from '../catalog.js';
import { configured, halvesOf } from '../configure.js';
import type { Environment } from '../variables.js';
import { createAdminServer } from './admin-server.js';
import { MeshCalls, type WorkerCard } from './mesh-calls.js';
import type { MeshAddress } from './protocol.js';
import { Roster } from './roster.js';
import { EXPIRY_BEATS, type Surroundings } from './supervisor.js';

export interface WorkerOptions
  extends
    Omit<Surroundings, 'workerId' | 'calls' | 'folder'>,
    Partial<Pick<Surroundings, 'workerId' | 'folder'>> {
  readonly definitions: readonly Definition[];
  readonly host: string;
  readonly port: number;
  /** With a token, the worker also takes connectors from the mesh's scheduler. */
  readonly admin: MeshAddress;
}

export interface ConnectorWorker {
  /** Of its admin server. */
  readonly url: string;
  /** Lets each connector finish what it has begun, and then hands them over. */
  stop(): Promise<void>;
}

/** Checks what can be checked of a config file's definition without loading any code. */
export function checkOwn(definition: Definition, environment: Environment): void {
  try {
    checkNames(definition);
    const classes = directionsOf(definition).map((direction) => classOf(definition, direction));
    if (classes.some(isModulePath)) return;
    for (const half of halvesOf(definition, (direction) => builtIn(classOf(definition, direction))))
      configured(half, environment);
  } catch (error) {
    throw new MeshError(
      'INVALID_CONFIG',
      `connector ${JSON.stringify(definition.id)}: ${messageOf(error)}`,
    );
  }
}

export async function startWorker(options: WorkerOptions): Promise<ConnectorWorker> {
  const { definitions, host, port, admin, heartbeatMs } = options;
  for (const definition of definitions) checkOwn(definition, options.environment);
  const boot = clock.randomId();
  const workerId = options.workerId ?? `${hostname()}-${boot.slice(0, 6)}`;
  const callsTo = (address: MeshAddress) => new MeshCalls(address, 2 * heartbeatMs);
  const roster = new Roster({
    ...options,
    workerId,
    folder: options.folder,
    calls: callsTo(options.mesh),
  });

  const server = createAdminServer(roster, admin.token);
  const url = await server.listen({ host, port }).catch((error: unknown) => {
    throw new MeshError('CANNOT_LISTEN', `cannot listen on ${host}:${port}: ${messageOf(error)}`);
  });
  for (const definition of definitions) roster.start({ definition, origin: 'file' });

  const stopping = new AbortController();
  const card = {
    id: workerId,
    boot,
    address: new URL(url).host,
    expiresInMs: EXPIRY_BEATS * heartbeatMs,
  };
  const scheduler = admin.token === undefined ? undefined : callsTo(admin);
  const following = scheduler && followScheduler(scheduler, card, roster, options, stopping.signal);
  return {
    url,
    async stop() {
      stopping.abort();
      await Promise.all([following, server.close(), roster.stopAll()]);
      // Otherwise its silence says the same, a little later.
      await scheduler?.leave(card).catch(ignore);
    },
  };
}

async function followScheduler(
  calls: MeshCalls,
  card: WorkerCard,
  roster: Roster,
  { heartbeatMs, logger }: WorkerOptions,
  signal: AbortSignal,
): Promise<void> {
  let kind: 'register' | 'heartbeat' = 'register';
  let lastCause: string | undefined;
  const follow = (assignments: readonly Assignment[]) => {
    if (!signal.aborted) roster.follow(assignments);
  };
  while (!signal.aborted) {
    try {
      follow(await calls.beat(kind, card));
      kind = 'heartbeat';
      lastCause = undefined;
    } catch (error) {
      if (hasCode(error, 'CONNECTOR_FENCED')) follow([]);
      const cause = messageOf(error);
      if (cause !== lastCause)
        logger.warn({ cause }, "the mesh's scheduler does not hear this worker");
      lastCause = cause;
    }
    await sleep(clock, heartbeatMs, signal);
  }
}
