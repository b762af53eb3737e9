import type { ActorNode } from '../actors/node.js';
import { startingLeases } from '../actors/tasks/dispatch.js';
import type { TaskSettings } from '../actors/tasks/settings.js';
import type { Catalog } from '../actors/topics/catalog.js';
import { Bridge } from '../agents/bridge/bridge.js';
import { OpenTasks } from '../agents/open-tasks.js';
import { interceptAnswers } from '../agents/published-answers.js';
import type { AgentRegistry } from '../agents/registry.js';
import { Scheduler } from '../connectors/control/scheduler.js';
import { connectorStoreOf } from '../connectors/control/store.js';
import type { Decoding } from '../decoding/index.js';
import { Backlogs } from '../delivery/backlogs.js';
import { FailureLog } from '../delivery/failure-log.js';
import { FullDisk } from '../delivery/full-disk.js';
import type { Clock } from '../lib/clock.js';
import type { Logger } from '../lib/logger.js';
import type { Limits } from '../model/limits.js';
import type { Metrics } from '../observability/metrics.js';
import type { Tracer } from '../observability/tracer.js';
import { EventWriter } from '../publishing/writer.js';
import type { EgressPolicy } from '../security/egress.js';
import type { Gate } from '../security/gate/index.js';
import type { StoredPolicy } from '../security/gate/stored-policy.js';
import type { Storage } from '../storage/ports/index.js';
import { OpenRequests } from './open-requests.js';

/** What the facade is made from. */
export interface MeshDependencies {
  readonly node: ActorNode;
  readonly storage: Storage;
  readonly catalog: Catalog;
  readonly decoding: Decoding;
  readonly registry: AgentRegistry;
  readonly taskSettings: TaskSettings;
  readonly gate: Gate;
  readonly policy: StoredPolicy;
  readonly meter: Metrics;
  /** Set if spans are exported. */
  readonly tracer?: Tracer;
  readonly egress: EgressPolicy;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly limits: Limits;
  readonly autoCreate: boolean;
  /** Publishes are refused while the disk has less than this left. */
  readonly minFreeBytes: number;
  /** Unique among all nodes and processes, but not secret. */
  readonly uniqueId: () => string;
}

/** Adds the services that the operations share. */
export function withServices(given: MeshDependencies) {
  const { node, storage, catalog, registry, decoding, clock, tracer } = given;
  const { ask, processId } = node;
  const { decode } = decoding;
  const beforeDelivery = startingLeases(ask);
  const failureLog = new FailureLog(given);
  const base = {
    ...given,
    failureLog,
    feedDeps: { ask, processId, clock, catalog, tracer, beforeDelivery, decode, failureLog },
    connectorStore: connectorStoreOf(storage.meta),
    freeBytes: () => storage.freeBytes(),
    isVirtualParent: registry.isSessionInbox.bind(registry),
  };
  const writer = new EventWriter(base);
  const openTasks = new OpenTasks(base);
  const backlogs = new Backlogs(base, openTasks);
  return {
    ...base,
    writer,
    openTasks,
    backlogs,
    fullDisk: new FullDisk({ ...base, writer, backlogs }),
    openRequests: new OpenRequests(given.limits.openRequests),
    bridge: new Bridge(base),
    scheduler: new Scheduler(base.connectorStore, clock),
    /** Lets a layer above the topics take the events of some topic names for itself. */
    interceptPublish: interceptAnswers.bind(null, base),
    /** The plugins' names and schemas, and none of their code. */
    loadPlugins: () => import('../connectors/control/validation.js'),
    /** For a definition that nodes act on without asking its owner: has them all catch up. */
    spreadDefinitions: node.scatterGather.define('definitions', () => catalog.fresh()),
  };
}

export type OperationDependencies = Readonly<ReturnType<typeof withServices>>;

/** A group of operations. Each passes the gate, calls what does the work, and returns. */
export abstract class Operations {
  protected readonly deps: OperationDependencies;

  constructor(deps: OperationDependencies) {
    this.deps = deps;
  }
}
