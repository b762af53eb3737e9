import { validate } from '../model/validate.js';
import { readConfigFile } from './config-file.js';
import { everySetting, fromText, merge, type Tree } from './settings-tree.js';
import { type Sections, type Settings, settingsSchema } from './settings.js';

/** The flags of `actormesh serve`. */
export interface Flags {
  readonly host?: string;
  readonly port?: number;
  readonly adminPort?: number;
  readonly wsPort?: number;
  readonly tcpPort?: number;
  readonly grpcPort?: number;
  readonly legacyHttp?: boolean;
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

type Environment = Readonly<Record<string, string | undefined>>;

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
    security: { gate: { adminToken } },
  };
  const file = config === undefined ? {} : await readConfigFile(config);
  const tracing = {
    endpoint: environment.OTEL_EXPORTER_OTLP_ENDPOINT || undefined,
    serviceName: environment.OTEL_SERVICE_NAME || undefined,
  };
  const merged = [
    { runtime: { tracing } },
    file,
    ...fromEnvironment(environment),
    sections,
    flags,
  ].reduce(merge, {});
  return validate(settingsSchema, merged, 'setting', 'INVALID_CONFIG');
}

/** `runtime.nodeId` is ACTORMESH_RUNTIME_NODE_ID. Other names are not ours: Kubernetes sets some. */
function fromEnvironment(environment: Environment): Tree[] {
  const plain = (name: string) => name.replaceAll('_', '').toLowerCase();
  const given = Object.entries(environment).filter(
    ([name, text]) => name.startsWith('ACTORMESH_') && text,
  );
  if (given.length === 0) return [];
  return everySetting().flatMap(({ path, type }) => {
    const [name, text] =
      given.find(([own]) => plain(own) === plain(`actormesh${path.join('')}`)) ?? [];
    if (text === undefined) return [];
    const tree = path.reduceRight<unknown>(
      (value, key) => ({ [key]: value }),
      fromText(text, type),
    ) as Tree;
    validate(settingsSchema, tree, `${name ?? ''}, the setting`, 'INVALID_CONFIG');
    return [tree];
  });
}
