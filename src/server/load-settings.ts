import { isUtf8 } from 'node:buffer';
import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { MeshError, messageOf } from '../model/errors.js';
import { validate } from '../model/validate.js';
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

type Tree = Record<string, unknown>;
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

async function readConfigFile(path: string): Promise<Tree> {
  try {
    const bytes = await readFile(path);
    if (!isUtf8(bytes) || bytes.includes(0)) throw new Error('it is not UTF-8; save it as UTF-8');
    const content = (await parseConfig(new TextDecoder().decode(bytes))) ?? {};
    if (!isTree(content)) throw new Error('it must hold sections, such as runtime and storage');
    const { 'security.gate': gate, ...rest } = content;
    const sections = gate === undefined ? rest : merge(rest, { security: { gate } });
    validate(settingsSchema, sections, 'setting', 'INVALID_CONFIG');
    return sections;
  } catch (error) {
    // The lines after the first quote the file, which may hold a token.
    const cause = messageOf(error).split('\n')[0]?.replace(/:$/, '');
    throw new MeshError('INVALID_CONFIG', `cannot use the config file ${path}: ${cause ?? ''}`);
  }
}

/** JSON is YAML too. As in a variable, the setting decides a value's type, and quotes do not. */
async function parseConfig(text: string): Promise<unknown> {
  const { isPair, isScalar, parseDocument, visit } = await import('yaml');
  // YAML counts a lone carriage return as a line break, but this parser does not.
  const document = parseDocument(text.replace(/\r\n?/g, '\n'));
  const [fault] = [...document.errors, ...document.warnings];
  if (fault) throw new Error(`it is not valid YAML or JSON: ${fault.message}`);

  const types = new Map(
    everySetting()
      .flatMap(withItsFields)
      .map(({ path, type }) => [path.join('.'), type]),
  );
  visit(document, {
    Pair(_, pair, ancestors) {
      const keys = [...ancestors.filter(isPair), pair].map(({ key }) => String(key));
      const { value } = pair;
      const name = keys.join('.');
      // A plugin reads its settings from text, so a password such as 007 stays as it is.
      const isOfPlugin = name.startsWith('connector.definitions.config.');
      if (!(isOfPlugin || types.has(name)) || !isScalar(value) || value.value === null) return;
      const type = isOfPlugin ? 'string' : types.get(name);
      if (type === 'string' || typeof value.value === 'string') {
        value.value = fromText(value.source ?? '', type);
      }
    },
  });
  return document.toJS();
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

type Schema = z.core.JSONSchema.JSONSchema;

interface Setting {
  readonly path: string[];
  readonly type: unknown;
  readonly items: Schema['items'];
}

/** A list's entries have fields of their own, such as a token that happens to be all digits. */
function withItsFields(setting: Setting): Setting[] {
  const { path, items } = setting;
  const isOfObjects = typeof items === 'object' && !Array.isArray(items) && items.properties;
  return isOfObjects ? [setting, ...everySetting(items, path)] : [setting];
}

function everySetting(
  schema: Schema = z.toJSONSchema(settingsSchema),
  path: string[] = [],
): Setting[] {
  if (!schema.properties) return [{ path, type: schema.type, items: schema.items }];
  return Object.entries(schema.properties).flatMap(([key, inner]) =>
    typeof inner === 'object' ? everySetting(inner, [...path, key]) : [],
  );
}

/** Text that is not of its setting's type stays text, for the schema to refuse. */
function fromText(text: string, type: unknown): unknown {
  if (type === 'string') return text;
  // An IPv6 address starts with a bracket too.
  const isJsonList = /^\[\s*["{\]]/.test(text);
  if (type === 'array' && !isJsonList) return text.split(',').map((item) => item.trim());
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function isTree(value: unknown): value is Tree {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function merge(base: Tree, over: Tree): Tree {
  const changes = Object.entries(over).flatMap(([key, value]) => {
    const under = base[key];
    if (value === undefined) return [];
    return [[key, isTree(value) ? merge(isTree(under) ? under : {}, value) : value] as const];
  });
  return { ...base, ...Object.fromEntries(changes) };
}
