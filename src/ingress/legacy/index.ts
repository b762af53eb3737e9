import type { Mesh } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import type { Logger } from '../../model/logger.js';
import type { Arrivals } from '../arrivals.js';
import type { Adapters, Ports } from '../listeners.js';
import type { App } from '../routing.js';
import type { Timeouts } from './core/surroundings.js';

// EventMesh's older protocols. Each is loaded only if it is configured.

export interface LegacyOptions extends Ports {
  readonly legacyHttp: boolean;
  readonly legacyTimeouts: Timeouts;
  readonly tls: { readonly rejectUnauthorized: boolean } | undefined;
  readonly logger: Logger;
}

export async function openAdapters(
  mesh: Mesh,
  arrivals: Arrivals,
  options: LegacyOptions,
): Promise<Adapters> {
  const { tcpPort, grpcPort, tls, legacyTimeouts: timeouts, logger } = options;
  if (tls?.rejectUnauthorized && (tcpPort ?? grpcPort) !== undefined) {
    throw new MeshError(
      'INVALID_CONFIG',
      'runtime.tcpPort and runtime.grpcPort have no TLS, and would get around runtime.tls.requireClientCertificate',
    );
  }
  const surroundings = { mesh, arrivals, timeouts, logger };
  const tcp = tcpPort === undefined ? undefined : await import('./tcp/index.js');
  const grpc = grpcPort === undefined ? undefined : await import('./grpc/index.js');
  return { tcp: tcp?.tcpAdapter(surroundings), grpc: grpc?.grpcAdapter(surroundings) };
}

export async function addLegacyHttp(app: App, mesh: Mesh, options: LegacyOptions): Promise<void> {
  if (options.legacyHttp) (await import('./http/index.js')).addLegacyRoutes(app, mesh);
}
