import { BlockList, isIPv6 } from 'node:net';
import hyperid from 'hyperid';
import { destination, type Logger, pino } from 'pino';
import { ActorNode } from '../actors/runtime/node.js';
import { Catalog } from '../actors/topics/catalog.js';
import { Mesh } from '../mesh/index.js';
import { deferred } from '../model/async.js';
import { systemClock as clock } from '../model/clock.js';
import { MeshError } from '../model/errors.js';
import { createEgressPolicy } from '../security/egress.js';
import { Gate } from '../security/gate.js';
import { openLmdbStorage } from '../storage/lmdb/index.js';
import type { Storage } from '../storage/ports/index.js';
import { embed } from './embedded.js';
import type { Foundation, Startup } from './foundation.js';
import { loadSettings, type ServerOptions } from './load-settings.js';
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

/** Starts a mesh, or a node of one, in this process, and resolves once it can serve. */
export async function createServer(
  options: ServerOptions = {},
  parts: ServerParts = {},
): Promise<Server> {
  const settings = await loadSettings(options, parts.environment ?? process.env);
  const logger =
    parts.logger ?? pino({ level: settings.runtime.logLevel }, destination({ fd: 2, sync: true }));
  const stops: (() => Promise<void>)[] = [];
  const failure = deferred<Error>();
  const closed = deferred<Error | undefined>();
  let closing: Promise<void> | undefined;
  const close = (cause?: Error) =>
    (closing ??= (async () => {
      for (const stop of stops.toReversed()) await stop();
    })().finally(() => closed.resolve(cause)));

  try {
    const onStop = (stop: () => Promise<void>) => void stops.push(stop);
    const startup = { settings, logger, boot: clock.randomId(), onStop, fail: failure.resolve };
    const { port, adminToken } = await start(startup, parts);
    void failure.promise.then(close);
    const { host } = settings.runtime;
    const url = `http://${isIPv6(host) ? `[${host}]` : host}:${port}`;
    return { url, port, adminToken, closed: closed.promise, close: () => close() };
  } catch (error) {
    await close();
    throw error;
  }
}

async function start(startup: Omit<Startup, 'local'>, parts: ServerParts) {
  const { settings, logger, onStop, fail } = startup;
  const { runtime, security } = settings;
  const egress = createEgressPolicy(security.gate.egressAllow);
  const foundation = await openFoundation(startup);
  const { adminToken } = foundation;
  const storage = parts.wrapStorage?.(foundation.storage) ?? foundation.storage;

  const catalog = new Catalog(storage.meta);
  onStop(() => catalog.close());
  await catalog.fresh();
  const node = createNode(startup, { ...foundation, storage });
  onStop(() => node.stop());
  void node.failed.then(fail);
  const mesh = new Mesh({
    node,
    catalog,
    gate: new Gate(adminToken),
    egress,
    clock,
    limits: runtime.limits,
    autoCreate: runtime.autoCreate,
    minFreeBytes: settings.storage.minFreeBytes,
    freeBytes: () => storage.freeBytes(),
    uniqueId: hyperid({ urlSafe: true }),
  });

  // Fastify takes about as long to load as the workers take to start, so the two overlap. But it
  // blocks this thread, and with it storage, so the node takes no shard until that is over.
  const { allowedOrigins } = security.gate;
  const instanceUrl = runtime.instanceUrl ?? '';
  const building = import('../ingress/index.js').then(({ createIngress }) =>
    createIngress(mesh, { ...runtime, instanceUrl, allowedOrigins, version, logger }),
  );
  const [ingress] = await Promise.all([building, node.start(building)]);
  onStop(async () => {
    await mesh.stop();
    await ingress.close();
  });
  const port = await ingress.listen();

  foundation.onListening?.();
  if (!isLoopback(runtime.host)) {
    logger.warn(
      { host: runtime.host },
      'listening beyond loopback: whoever can connect can publish and consume',
    );
  }
  return { port, adminToken };
}

async function openFoundation(startup: Omit<Startup, 'local'>): Promise<Foundation> {
  const { type, data, nats } = startup.settings.storage;
  const isClustered = nats.servers.length > 0;
  if (type === 'jetstream' && !isClustered) {
    throw new MeshError(
      'INVALID_CONFIG',
      'storage.type is jetstream, so --nats must name the servers',
    );
  }
  if (type === 'lmdb' && isClustered) {
    throw new MeshError(
      'INVALID_CONFIG',
      'storage.type is lmdb, which nodes cannot share; leave it out to use --nats',
    );
  }
  const local = await openLmdbStorage(data);
  startup.onStop(() => local.close());
  if (!isClustered) return embed({ ...startup, local });
  const { joinCluster } = await import('./cluster.js');
  return joinCluster({ ...startup, local });
}

function createNode(
  { settings, logger, boot }: Omit<Startup, 'local'>,
  foundation: Foundation,
): ActorNode {
  const { askTimeoutMs, stuckAfterMs, limits, topicDefaults, passivateAfterMs } = settings.runtime;
  const { retentionGraceMs } = settings.storage;
  const { egressAllow } = settings.security.gate;
  const topics = { limits, topicDefaults, passivateAfterMs, retentionGraceMs, egressAllow };
  const spawn = threadSpawner({ boot, askTimeoutMs, topics });
  return new ActorNode({ ...foundation, spawn, clock, logger, askTimeoutMs, stuckAfterMs });
}

function isLoopback(host: string): boolean {
  const loopback = new BlockList();
  loopback.addSubnet('127.0.0.0', 8);
  return host === 'localhost' || host === '::1' || loopback.check(host);
}
