import assert from 'node:assert/strict';
import { parentPort, workerData } from 'node:worker_threads';
import hyperid from 'hyperid';
import type { WorkerHost, WorkerHostOptions } from '../actors/threads/worker-host.js';
import type { Clock } from '../lib/clock.js';
import { causeOf } from '../lib/logger.js';
import { MeterBuffer } from '../observability/meter-buffer.js';
import { createTracer } from '../observability/tracer.js';
import type { AuditRecord } from '../security/gate/audit.js';
import { journaledStorage } from '../storage/lmdb/journal/journaled-storage.js';
import { Peer } from '../transport/peer.js';
import { portLink } from '../transport/port-link.js';
import { remoteGateExtensions } from './gate-extensions.js';
import { createWorkerLogger } from './logging.js';
import { serving } from './serving.js';
import type { MainService, ServingWorker, Sibling, WorkerData } from './worker-protocol.js';

/** The heap grows to several times what they hold, since those that leave are collected late. */
const IDLE_ACTORS = 5000;
/** There an actor's start takes several round trips, and about twenty times the CPU. */
const REMOTE_IDLE_ACTORS = 50_000;

/** Puts a worker thread's parts together, and serves the main thread's calls. */
export function runWorker(
  clock: Clock,
  createHost: (options: WorkerHostOptions) => WorkerHost,
): void {
  const parent = parentPort;
  assert(parent, 'this file runs as a worker thread');
  const data = workerData as WorkerData;
  const { journalMarks } = data;
  const { runtime, security } = data.settings;
  const { workers, askTimeoutMs, tracing } = runtime;
  const isRemote = data.isCluster || data.broker !== undefined;
  const { idleActors = isRemote ? REMOTE_IDLE_ACTORS : IDLE_ACTORS } = runtime;

  const main = new Peer<MainService>(portLink(data.serverPort));
  const logger = createWorkerLogger(data.logLevel, (line) => parent.postMessage(line));
  const meter = new MeterBuffer(
    clock,
    (batch) => main.tell('meter', batch),
    (span) => main.tell('span', span),
  );
  const node = createHost({
    ...{ ...data, workers, askTimeoutMs, clock, logger, meter },
    link: portLink(data.runtimePort),
    wrapStorage:
      journalMarks &&
      ((storage) =>
        journaledStorage(storage, journalMarks, main.pick('openJournal', 'applyJournal'), clock)),
    idleActorsMax: Math.ceil(idleActors / workers),
  });
  parent.on('message', ({ port, ...place }: Sibling) => node.connect(place, portLink(port)));

  function audit(record: AuditRecord): void {
    if (security.gate.audit.outcomes.includes(record.outcome)) main.tell('audit', record);
  }

  const { service: charges, ...extensions } = remoteGateExtensions(main, data.extensions);
  const service = serving(data, {
    ...{ ...extensions, node, clock, logger, meter },
    tracer:
      tracing.endpoint === undefined
        ? undefined
        : createTracer(clock, tracing.sampleRatio, meter.span),
    audit: data.isAudited ? audit : undefined,
    uniqueId: hyperid({ urlSafe: true }),
    decoding: main.pick(
      'decode',
      'checkFraming',
      'addSchema',
      'findSchema',
      'listSchemas',
      'removeSchema',
    ),
    metrics: main.pick('render', 'totalsOf', 'eventMeshCounts', 'openDeliveries'),
  });
  main.serve<ServingWorker>({ ...service, ...charges }, (error) =>
    logger.error({ cause: causeOf(error) }, 'a worker call failed'),
  );
}
