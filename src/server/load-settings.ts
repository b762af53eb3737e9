import { invalidConfig } from '../model/errors.js';
import { validate } from '../model/validate.js';
import type { Environment } from '../model/variables.js';
import { readConfigFile } from './config-file.js';
import { merge } from './settings-tree.js';
import { type Sections, type Settings, settingsSchema } from './settings.js';
import { fromEnvironment, withVariables } from './variables.js';

/** The flags of `actormesh serve`. */
export interface Flags {
  readonly host?: string;
  readonly port?: number;
  readonly adminPort?: number;
  readonly wsPort?: number;
  readonly tcpPort?: number;
  readonly grpcPort?: number;
  readonly legacyHttp?: boolean;
  /** Beyond loopback, lets anyone in while no credentials are configured. */
  readonly open?: boolean;
  readonly data?: string;
  readonly workers?: number;
  readonly adminToken?: string;
  readonly nodeId?: string;
  /** URLs of NATS servers, as a list or separated by commas. With any, the node joins a cluster. */
  readonly nats?: string | readonly string[];
  /** The path of a YAML or JSON file. */
  readonly config?: string;
}

export type ServerOptions = Flags & Sections;

/** Flags win over sections, those over variables, and variables over the file. */
export async function loadSettings(
  options: ServerOptions,
  environment: Environment,
): Promise<Settings> {
  const {
    host,
    port,
    adminPort,
    wsPort,
    tcpPort,
    grpcPort,
    legacyHttp,
    open,
    data,
    workers,
    adminToken,
    nodeId,
    nats,
    config,
    ...sections
  } = options;
  const servers = typeof nats === 'string' ? nats.split(',').map((url) => url.trim()) : nats;
  const flags = {
    runtime: { host, port, adminPort, wsPort, tcpPort, grpcPort, legacyHttp, workers, nodeId },
    storage: { data, nats: { servers } },
    security: { gate: { adminToken, open } },
  };
  const file = config === undefined ? {} : await readConfigFile(config, environment);
  const tracing = {
    endpoint: environment.OTEL_EXPORTER_OTLP_ENDPOINT || undefined,
    serviceName: environment.OTEL_SERVICE_NAME || undefined,
  };
  const merged = [
    { runtime: { tracing } },
    file,
    ...fromEnvironment(environment),
    withVariables(merge(sections, flags), environment),
  ].reduce(merge, {});
  const settings = validate(settingsSchema, merged, 'setting', 'INVALID_CONFIG');
  // Whoever writes this out expects signatures to be checked.
  const signature = (merged as Sections).security?.gate?.signature;
  if (signature?.coversData && !signature.secrets)
    throw invalidConfig('security.gate.signature.coversData needs secrets');
  return settings;
}
