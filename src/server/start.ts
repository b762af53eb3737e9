import hyperid from 'hyperid';
import { soleMember } from '../actors/cluster/membership.js';
import { ActorNode } from '../actors/node.js';
import { Catalog } from '../actors/topics/catalog.js';
import { openDecoding } from '../decoding/index.js';
import type { SendStats } from '../delivery/budget/send-stats.js';
import { ignore } from '../lib/async.js';
import { systemClock as clock } from '../lib/clock.js';
import { invalidConfig } from '../model/errors.js';
import type { Decode } from '../model/framing.js';
import type { Meter } from '../observability/meter.js';
import { Metrics } from '../observability/metrics.js';
import { createTracer } from '../observability/tracer.js';
import { createEgressPolicy } from '../security/egress.js';
import type { AuditSink } from '../security/gate/audit.js';
import { ONLY_OPERATORS } from '../security/gate/authenticator.js';
import type { GateFilter } from '../security/gate/context.js';
import type { QuotaManager } from '../security/gate/quotas.js';
import type { BeforeUpgrade } from '../storage/lmdb/environment.js';
import { openLmdbStorage } from '../storage/lmdb/index.js';
import type { BackEnd } from '../storage/ports/back-end.js';
import type { Storage } from '../storage/ports/index.js';
import { adminTokenPath, ensureAdminToken } from './admin-token.js';
import { assemble } from './assemble.js';
import { openAudit } from './audit.js';
import { withBackEnd } from './back-end.js';
import { type OpenBroker, openBroker } from './broker.js';
import type { Deployment, Startup } from './deployment.js';
import { isExposed, refuseOpening } from './openness.js';
import type { ServerSecrets } from './secrets.js';
import { threadSpawner } from './threads.js';
import { version } from './version.js';

/** The parts of the mesh that a program can supply. */
export interface Extensions {
  /** Its ports take the place of those that the settings name. */
  readonly backEnd?: BackEnd;
  /** Gets the storage, with any back end's ports, and returns the one to use. */
  readonly wrapStorage?: (storage: Storage) => Storage;
  /** A broker for the topics' events, in the place of that of `storage.type`. */
  readonly broker?: OpenBroker;
  readonly filters?: readonly GateFilter[];
  /** In the place of `security.gate.quotas`. */
  readonly quotaManager?: QuotaManager;
  /** Beside those of `security.gate.audit`. */
  readonly auditSink?: AuditSink;
}

/** Starts every part, from the disk up to the ports. */
export async function start(startup: Startup, secrets: ServerSecrets, extensions: Extensions) {
  const { settings, logger, onStop, fail } = startup;
  const { runtime, security } = settings;
  const deployment = await openDeployment(startup);
  const adminToken = security.gate.adminToken ?? deployment.madeAdminToken;
  const unwrapped = await withBackEnd(deployment.storage, extensions.backEnd, startup);
  const own = extensions.wrapStorage?.(unwrapped) ?? unwrapped;
  const broker = await openBroker(settings.storage, own.meta, extensions.broker);
  onStop(() => broker?.close());
  const storage = broker ? { ...own, broker } : own;
  const { meter, tracer } = await openTelemetry(startup, deployment.membership.self.id);
  const uniqueId = hyperid({ urlSafe: true });

  const catalog = new Catalog(storage.meta);
  onStop(() => catalog.close());
  await catalog.fresh();
  const decoding = await openDecoding(runtime.framing, { meta: storage.meta, clock, logger });
  onStop(() => decoding.close());
  const webhookStats: SendStats[] = [];
  const node = createNode(
    startup,
    { ...deployment, storage },
    meter,
    decoding.decode,
    webhookStats,
  );
  onStop(() => node.stop());
  void node.failed.then(fail);
  const audit = await openAudit(
    security.gate.audit,
    { node, uniqueId, logger },
    extensions.auditSink,
  );
  onStop(async () => audit?.close());
  const gateSettingsOf = (given: ServerSecrets['gate']) => ({
    ...given,
    adminToken: given.adminToken ?? deployment.madeAdminToken,
    staysClosed: isExposed(runtime) && !given.open,
  });
  const { mesh, gate, close } = await assemble({
    ...{ node, storage, catalog, decoding, clock, logger, meter, tracer, uniqueId, audit },
    gateSettings: gateSettingsOf(secrets.gate),
    filters: extensions.filters,
    quotas: extensions.quotaManager,
    egress: createEgressPolicy(security.gate.egressAllow),
    limits: runtime.limits,
    webhookStats,
    taskSettings: runtime.tasks,
    autoCreate: runtime.autoCreate,
    minFreeBytes: settings.storage.minFreeBytes,
  });
  onStop(close);

  // Fastify takes about as long to load as the workers take to start, so the two overlap. But it
  // blocks this thread, and with it storage, so the node takes no shard until that is over.
  const { allowedHosts, allowedOrigins } = security.gate;
  const instanceUrl = runtime.instanceUrl ?? '';
  const building = import('../ingress/index.js').then(({ createIngress }) =>
    createIngress(mesh, {
      ...runtime,
      tls: secrets.tls,
      instanceUrl,
      allowedHosts,
      allowedOrigins,
      version,
      logger,
    }),
  );
  const [ingress] = await Promise.all([building, node.start(building)]);
  onStop(() => ingress.close());
  onStop(() => mesh.stop());
  const ports = await ingress.listen();
  mesh.start();

  if (deployment.madeAdminToken !== undefined)
    logger.info(
      { file: adminTokenPath(settings.storage.data) },
      'the admin token is in the data folder',
    );
  const warnIfExposed = () => {
    if (gate.hasCredentials || !isExposed(runtime)) return;
    const open = 'listening beyond loopback: whoever can connect can publish and consume';
    logger.warn({ host: runtime.host }, gate.isOpen ? open : ONLY_OPERATORS);
  };
  warnIfExposed();
  gate.onChange(warnIfExposed);

  /** If it rejects, nothing has changed. */
  async function reload({ gate: rules, tls }: ServerSecrets): Promise<void> {
    // The ports would go on asking for certificates, and trust those of every public authority.
    if (tls && secrets.tls?.ca && !tls.ca)
      throw invalidConfig('only a restart can take runtime.tls.caFile away');
    await audit?.reopen();
    const next = gateSettingsOf(rules);
    refuseOpening(gate, next);
    gate.reload(next);
    if (tls) ingress.renewCertificate(tls);
  }
  return { ...ports, adminToken, reload };
}

async function openDeployment(startup: Startup): Promise<Deployment> {
  const { settings, processId, onStop } = startup;
  const { data, nats } = settings.storage;
  async function openLocal(beforeUpgrade?: BeforeUpgrade): Promise<Storage> {
    const local = await openLmdbStorage(data, beforeUpgrade);
    onStop(() => local.close());
    return local;
  }
  if (nats.servers.length > 0)
    return (await import('./cluster.js')).joinCluster(startup, openLocal);

  const { nodeId = 'local', workers } = settings.runtime;
  const hasAdminToken = settings.security.gate.adminToken !== undefined;
  return {
    storage: await openLocal(),
    membership: soleMember({ id: nodeId, processId, workers, version }),
    madeAdminToken: hasAdminToken ? undefined : await ensureAdminToken(data),
  };
}

async function openTelemetry({ settings, logger, onStop }: Startup, nodeId: string) {
  const { endpoint, serviceName, sampleRatio } = settings.runtime.tracing;
  if (endpoint === undefined) return { meter: new Metrics(ignore), tracer: undefined };
  const { exportOverOtlp } = await import('../observability/otlp.js');
  const { add, close } = exportOverOtlp({ endpoint, serviceName, version, nodeId, logger });
  onStop(close);
  return { meter: new Metrics(add), tracer: createTracer(clock, sampleRatio, add) };
}

/** The heap grows to several times what they hold, since those that leave are collected late. */
const IDLE_ACTORS = 5000;
/** There an actor's start takes several round trips, and about twenty times the CPU. */
const REMOTE_IDLE_ACTORS = 50_000;

function createNode(
  { settings, logger, processId }: Startup,
  deployment: Deployment,
  meter: Meter,
  decode: Decode,
  webhookStats: SendStats[],
): ActorNode {
  const { askTimeoutMs, stuckAfterMs, limits, topicDefaults, passivateAfterMs, tracing } =
    settings.runtime;
  const { retentionGraceMs } = settings.storage;
  const { egressAllow } = settings.security.gate;
  const sampleRatio = tracing.endpoint === undefined ? undefined : tracing.sampleRatio;
  const topics = { limits, topicDefaults, passivateAfterMs, retentionGraceMs, sampleRatio };
  const { workers } = deployment.membership.self;
  const actors = { topics, tasks: settings.runtime.tasks, egressAllow, workers };
  const broker = deployment.storage.broker?.capabilities;
  const isRemote = deployment.storage.capabilities.shared || broker !== undefined;
  const { idleActors = isRemote ? REMOTE_IDLE_ACTORS : IDLE_ACTORS } = settings.runtime;
  const idleActorsMax = Math.ceil(idleActors / deployment.membership.self.workers);
  const spawn = threadSpawner(
    { processId, askTimeoutMs, idleActorsMax, actors, broker },
    decode,
    webhookStats,
  );
  return new ActorNode({ ...deployment, spawn, clock, logger, meter, askTimeoutMs, stuckAfterMs });
}
