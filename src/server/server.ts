import { BlockList, isIPv6 } from 'node:net';
import hyperid from 'hyperid';
import { destination, type Logger, pino } from 'pino';
import { soleMember } from '../actors/runtime/membership.js';
import { ActorNode } from '../actors/runtime/node.js';
import { Catalog } from '../actors/topics/catalog.js';
import { Mesh } from '../mesh/index.js';
import { deferred } from '../model/async.js';
import { systemClock as clock } from '../model/clock.js';
import { createEgressPolicy } from '../security/egress.js';
import { Gate } from '../security/gate.js';
import { openLmdbStorage } from '../storage/lmdb/index.js';
import type { Storage } from '../storage/ports/index.js';
import { adminTokenPath, ensureAdminToken } from './admin-token.js';
import { loadSettings, type ServerOptions } from './load-settings.js';
import type { Settings } from './settings.js';
import { threadSpawner } from './threads.js';
import { version } from './version.js';

export interface Server {
  /** Such as `http://127.0.0.1:10105`. */
  readonly url: string;
  readonly port: number;
  readonly adminToken: string | undefined;
  /** Resolves once the server has stopped: to the cause, if it stopped by itself. */
  readonly closed: Promise<Error | undefined>;
  /** Finishes what is under way, releases open deliveries at no cost in attempts, and stops. */
  close(): Promise<void>;
}

/** What a program can give the server besides settings. */
export interface ServerParts {
  /** Where `ACTORMESH_*` variables are looked up. By default, `process.env`. */
  readonly environment?: Readonly<Record<string, string | undefined>>;
  /** By default, JSON lines on standard error. */
  readonly logger?: Logger;
  /** Gets the storage that the settings name, and returns the one to use. */
  readonly wrapStorage?: (storage: Storage) => Storage;
}

/** Starts a mesh in this process, and resolves once it can serve. */
export async function createServer(
  options: ServerOptions = {},
  parts: ServerParts = {},
): Promise<Server> {
  const settings = await loadSettings(options, parts.environment ?? process.env);
  const logger =
    parts.logger ?? pino({ level: settings.runtime.logLevel }, destination({ fd: 2, sync: true }));
  /** What has been started, to be stopped in the opposite order. */
  const stops: (() => Promise<void>)[] = [];
  const closed = deferred<Error | undefined>();
  let closing: Promise<void> | undefined;
  const close = (cause?: Error) =>
    (closing ??= (async () => {
      for (const stop of stops.toReversed()) await stop();
    })().finally(() => closed.resolve(cause)));

  try {
    const { port, adminToken, node } = await start(settings, logger, parts, stops);
    void node.failed.then(close);
    const { host } = settings.runtime;
    const url = `http://${isIPv6(host) ? `[${host}]` : host}:${port}`;
    return { url, port, adminToken, closed: closed.promise, close: () => close() };
  } catch (error) {
    await close();
    throw error;
  }
}

async function start(
  settings: Settings,
  logger: Logger,
  parts: ServerParts,
  stops: (() => Promise<void>)[],
) {
  const { runtime, security } = settings;
  const { data, minFreeBytes } = settings.storage;
  const egress = createEgressPolicy(security.gate.egressAllow);

  const opened = await openLmdbStorage(data);
  const storage = parts.wrapStorage?.(opened) ?? opened;
  stops.push(() => storage.close());
  const catalog = new Catalog(storage.meta);
  stops.push(() => catalog.close());
  await catalog.fresh();
  const adminToken = security.gate.adminToken ?? (await ensureAdminToken(data));

  const node = createNode(settings, storage, logger);
  stops.push(() => node.stop());
  const mesh = new Mesh({
    node,
    catalog,
    gate: new Gate(adminToken),
    egress,
    clock,
    limits: runtime.limits,
    autoCreate: runtime.autoCreate,
    minFreeBytes,
    freeBytes: () => storage.freeBytes(),
    uniqueId: hyperid({ urlSafe: true }),
  });

  // Fastify takes about as long to load as the workers take to start, so the two overlap.
  const [, { createIngress }] = await Promise.all([node.start(), import('../ingress/index.js')]);
  const { allowedOrigins } = security.gate;
  const instanceUrl = runtime.instanceUrl ?? '';
  const ingress = await createIngress(mesh, {
    ...runtime,
    instanceUrl,
    allowedOrigins,
    version,
    logger,
  });
  stops.push(async () => {
    await mesh.stop();
    await ingress.close();
  });
  const port = await ingress.listen();

  if (!security.gate.adminToken)
    logger.info({ file: adminTokenPath(data) }, 'the admin token is in the data folder');
  if (!isLoopback(runtime.host)) {
    logger.warn(
      { host: runtime.host },
      'listening beyond loopback: whoever can connect can publish and consume',
    );
  }
  return { port, adminToken, node };
}

function createNode(
  { runtime, storage: stored, security }: Settings,
  storage: Storage,
  logger: Logger,
): ActorNode {
  const {
    nodeId = 'local',
    workers,
    askTimeoutMs,
    stuckAfterMs,
    limits,
    topicDefaults,
    passivateAfterMs,
  } = runtime;
  const boot = clock.randomId();
  const { retentionGraceMs } = stored;
  const topics = {
    limits,
    topicDefaults,
    passivateAfterMs,
    retentionGraceMs,
    egressAllow: security.gate.egressAllow,
  };
  return new ActorNode({
    membership: soleMember({ id: nodeId, boot, workers }),
    spawn: threadSpawner({ boot, askTimeoutMs, topics }),
    storage,
    clock,
    logger,
    askTimeoutMs,
    stuckAfterMs,
  });
}

function isLoopback(host: string): boolean {
  const loopback = new BlockList();
  loopback.addSubnet('127.0.0.0', 8);
  return host === 'localhost' || host === '::1' || loopback.check(host);
}
