import type { QueryNodes } from '../actors/cluster/scatter-gather.js';
import type { ActorNode } from '../actors/node.js';
import type { TaskSettings } from '../actors/tasks/settings.js';
import type { Catalog } from '../actors/topics/catalog.js';
import type { Bridge } from '../agents/bridge/bridge.js';
import type { OpenTasks } from '../agents/open-tasks.js';
import type { AgentRegistry } from '../agents/registry.js';
import type { Scheduler } from '../connectors/control/scheduler.js';
import type { ConnectorStore } from '../connectors/control/store.js';
import type { Decoding } from '../decoding/index.js';
import type { Backlogs } from '../delivery/backlogs.js';
import type { FullDisk } from '../delivery/full-disk.js';
import type { FailureLog } from '../delivery/failure-log.js';
import type { FeedDependencies } from '../delivery/puller.js';
import type { Clock } from '../lib/clock.js';
import type { Logger } from '../lib/logger.js';
import type { Definition } from '../model/connectors/definition.js';
import type { MeshEvent } from '../model/event/index.js';
import type { Limits } from '../model/limits.js';
import type { Tracer } from '../model/trace.js';
import type { Metrics } from '../observability/metrics.js';
import type { TopicLookup } from '../publishing/topics.js';
import type { PublishWrite, Writer } from '../publishing/writer.js';
import type { EgressPolicy } from '../security/egress.js';
import type { Gate, RequestContext } from '../security/gate/index.js';
import type { StoredPolicy } from '../security/gate/stored-policy.js';
import type { OpenRequests } from './open-requests.js';

/** What the mesh knows of the connectors' plugins: their names and schemas, and none of their code. */
export interface KnownPlugins {
  /** Throws unless a definition is one that may be sent over the API. */
  readonly checkSent: (definition: Definition) => void;
  /** Throws if it has what only a stored definition may keep. */
  readonly checkNew: (definition: Definition) => void;
  /** The same for all the names of one plugin. */
  readonly nameOf: (className: string) => string;
}

/** What the facade is made from. */
export interface MeshDependencies {
  readonly node: Pick<
    ActorNode,
    'ask' | 'mail' | 'describe' | 'drain' | 'processId' | 'scatterGather'
  >;
  readonly catalog: Catalog;
  readonly decoding: Decoding;
  readonly registry: AgentRegistry;
  readonly connectorStore: ConnectorStore;
  readonly loadPlugins: () => Promise<KnownPlugins>;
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
  readonly freeBytes: () => Promise<number>;
  readonly mailboxDepth: () => Promise<number>;
  /** Unique among all nodes and runs, but not secret. */
  readonly uniqueId: () => string;
}

/** What the operations share: those, and the services that the facade builds on them. */
export interface OperationDependencies
  extends MeshDependencies, Pick<TopicLookup, 'isVirtualParent'> {
  readonly openRequests: OpenRequests;
  readonly writer: Writer;
  /** Lets a layer above the topics take the events of some topic names for itself. */
  readonly interceptPublish: (
    context: RequestContext,
    topic: string,
    events: readonly MeshEvent[],
  ) => PublishWrite['intercept'];
  readonly failureLog: FailureLog;
  readonly feedDeps: FeedDependencies;
  readonly backlogs: Backlogs;
  readonly fullDisk: FullDisk;
  readonly openTasks: OpenTasks;
  readonly bridge: Bridge;
  readonly scheduler: Scheduler;
  /** For a definition that nodes act on without asking its owner: has them all catch up. */
  readonly spreadDefinitions: QueryNodes<null, void>;
}

/** A group of operations. Each passes the gate, calls what does the work, and returns. */
export abstract class Operations {
  protected readonly deps: OperationDependencies;

  constructor(deps: OperationDependencies) {
    this.deps = deps;
  }
}
