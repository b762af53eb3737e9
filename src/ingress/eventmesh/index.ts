import type { Logger } from '../../lib/logger.js';
import type { Mesh } from '../../mesh/index.js';
import type { Adapters, Ports } from '../listeners.js';
import type { App } from '../routing.js';
import type { AdapterDependencies, Timeouts } from './common/dependencies.js';

// EventMesh's older protocols. Each is loaded only if it is configured.

export interface LegacyOptions extends Ports {
  readonly legacyHttp: boolean;
  readonly legacyTimeouts: Timeouts;
  readonly logger: Logger;
}

export async function openAdapters(
  shared: Pick<AdapterDependencies, 'mesh' | 'arrivals' | 'strangers'>,
  options: LegacyOptions,
): Promise<Adapters> {
  const { tcpPort, grpcPort, legacyTimeouts: timeouts, logger } = options;
  const deps = { ...shared, timeouts, logger };
  const tcp = tcpPort === undefined ? undefined : await import('./tcp/index.js');
  const grpc = grpcPort === undefined ? undefined : await import('./grpc/index.js');
  return { tcp: tcp?.tcpAdapter(deps), grpc: grpc?.grpcAdapter(deps) };
}

export async function addLegacyHttp(app: App, mesh: Mesh, options: LegacyOptions): Promise<void> {
  if (options.legacyHttp) (await import('./http/index.js')).addLegacyRoutes(app, mesh);
}
