import type { Logger } from '../../lib/logger.js';
import type { Mesh } from '../../mesh/index.js';
import type { Adapters, Ports } from '../listeners.js';
import type { App } from '../routing.js';
import type { AdapterDependencies, AdapterTimeouts } from './common/dependencies.js';

// EventMesh's older protocols. Each is loaded only if it is configured.

export interface EventMeshOptions extends Ports {
  readonly legacyHttp: boolean;
  readonly legacyTimeouts: AdapterTimeouts;
  readonly logger: Logger;
}

export async function openAdapters(
  shared: Pick<AdapterDependencies, 'mesh' | 'receiveBudget' | 'unauthenticated'>,
  options: EventMeshOptions,
): Promise<Adapters> {
  const { tcpPort, grpcPort, legacyTimeouts: timeouts, logger } = options;
  const deps = { ...shared, timeouts, logger };
  const tcp = tcpPort === undefined ? undefined : await import('./tcp/index.js');
  const grpc = grpcPort === undefined ? undefined : await import('./grpc/index.js');
  return { tcp: tcp?.tcpAdapter(deps), grpc: grpc?.grpcAdapter(deps) };
}

export async function addEventMeshHttp(
  app: App,
  mesh: Mesh,
  options: EventMeshOptions,
): Promise<void> {
  if (options.legacyHttp) (await import('./http/index.js')).addEventMeshRoutes(app, mesh);
}
