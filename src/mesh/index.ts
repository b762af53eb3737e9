import type { ClusterView } from '../actors/node.js';
import { startingLeases } from '../actors/tasks/dispatch.js';
import { Bridge } from '../agents/bridge/bridge.js';
import { OpenTasks } from '../agents/open-tasks.js';
import { Scheduler } from '../connectors/control/scheduler.js';
import { Backlogs } from '../delivery/backlogs.js';
import { DeadLetterAdmin } from '../delivery/dead-letters.js';
import { EventSearch } from '../delivery/event-search.js';
import { FullDisk } from '../delivery/full-disk.js';
import { Tailing } from '../delivery/tails.js';
import type { Limits } from '../model/limits.js';
import { Writer } from '../publishing/writer.js';
import type { Presented, RequestContext, TicketScope } from '../security/gate/index.js';
import { ClientAdmin } from './admin/clients.js';
import { GateAdmin } from './admin/gate.js';
import { Monitoring } from './admin/monitoring.js';
import { SchemaAdmin } from './admin/schemas.js';
import { SubscriptionAdmin } from './admin/subscriptions.js';
import { TopicAdmin } from './admin/topics.js';
import { Agents } from './agents/agents.js';
import { Serving } from './agents/serving.js';
import { Sessions } from './agents/sessions.js';
import { Tasks } from './agents/tasks.js';
import { ConnectorDefinitions } from './connectors/definitions.js';
import { ConnectorRuns } from './connectors/runs.js';
import { ConnectorWorkers } from './connectors/workers.js';
import { Consuming } from './consume/consuming.js';
import { Settling } from './consume/settling.js';
import { Subscribing } from './consume/subscribing.js';
import type { MeshDependencies, OperationDependencies } from './dependencies.js';
import { OpenRequests } from './open-requests.js';
import { Publishing } from './publish/publishing.js';
import { Requesting } from './publish/requesting.js';

export type { DeliveryBatch, Delivery } from '../delivery/puller.js';
export type { Settlement } from '../actors/topics/protocol.js';
export { DELIVERY_STATES } from '../actors/topics/search-protocol.js';
export type { Grant, Presented, RequestContext } from '../security/gate/index.js';
export type { AgentStatus } from './agents/agents.js';
export type { SendRequest } from '../agents/send-task.js';
export type { HeldTask } from './agents/serving.js';
export type { Stream, StreamSink } from './consume/consuming.js';
export type { DeadLetter, DeadLetterSelection } from '../delivery/dead-letters.js';
export type { FoundEvent } from '../delivery/event-search.js';
export type { PublishSession } from '../publishing/session.js';
export type { SubscriptionReport, SubscriptionSummary } from './admin/subscriptions.js';
export type { TopicReport } from './admin/topics.js';

function withServices(given: MeshDependencies): OperationDependencies {
  const { node, catalog, registry, decoding, clock, tracer } = given;
  const { ask, processId } = node;
  const beforeDelivery = startingLeases(ask);
  const base = {
    ...given,
    feedDeps: { ask, processId, clock, catalog, tracer, beforeDelivery, decode: decoding.decode },
    isVirtualParent: registry.isSessionInbox.bind(registry),
  };
  const writer = new Writer(base);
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
    scheduler: new Scheduler(given.connectorStore, clock),
    spreadDefinitions: node.scatterGather.define('definitions', () => catalog.fresh()),
  };
}

/**
 * All that ingress can reach. Each operation takes a RequestContext and passes the gate itself,
 * so no route, of whatever protocol, can skip it.
 */
export class Mesh {
  readonly limits: Limits;
  readonly publishing: Publishing;
  readonly subscribing: Subscribing;
  readonly consuming: Consuming;
  readonly settling: Settling;
  readonly tailing: Tailing;
  readonly requesting: Requesting;
  readonly agents: Agents;
  readonly tasks: Tasks;
  readonly serving: Serving;
  readonly sessions: Sessions;
  readonly connectors: ConnectorDefinitions;
  readonly connectorRuns: ConnectorRuns;
  readonly connectorWorkers: ConnectorWorkers;
  readonly topics: TopicAdmin;
  readonly schemas: SchemaAdmin;
  readonly subscriptions: SubscriptionAdmin;
  readonly deadLetters: DeadLetterAdmin;
  readonly clients: ClientAdmin;
  readonly gate: GateAdmin;
  readonly search: EventSearch;
  readonly monitoring: Monitoring;
  readonly #deps: OperationDependencies;

  constructor(given: MeshDependencies) {
    const deps = withServices(given);
    this.#deps = deps;
    this.limits = deps.limits;
    this.publishing = new Publishing(deps);
    this.subscribing = new Subscribing(deps);
    this.consuming = new Consuming(deps);
    this.settling = new Settling(deps);
    this.tailing = new Tailing(deps);
    this.requesting = new Requesting(deps);
    this.agents = new Agents(deps);
    this.tasks = new Tasks(deps);
    this.serving = new Serving(deps);
    this.sessions = new Sessions(deps);
    this.connectorWorkers = new ConnectorWorkers(deps);
    this.connectors = new ConnectorDefinitions(deps);
    this.connectorRuns = new ConnectorRuns(deps);
    this.topics = new TopicAdmin(deps);
    this.schemas = new SchemaAdmin(deps);
    this.subscriptions = new SubscriptionAdmin(deps);
    this.deadLetters = new DeadLetterAdmin(deps);
    this.clients = new ClientAdmin(deps);
    this.gate = new GateAdmin(deps);
    this.search = new EventSearch(deps);
    this.monitoring = new Monitoring(deps, () => this.consuming.openDeliveries);
  }

  get isStopping(): boolean {
    return this.#deps.openRequests.isStopping;
  }

  /** Whether a caller needs no credential. */
  get isOpen(): boolean {
    return this.#deps.gate.isOpen;
  }

  /** The only way to a context. Ingress calls it before it reads or validates a request. */
  identify(presented: Presented, asOperator: boolean): RequestContext | Promise<RequestContext> {
    return this.#deps.gate.identify(presented, asOperator);
  }

  issueTicket(context: RequestContext, scope: TicketScope, ttlMs: number) {
    return this.#deps.gate.issueTicket(context, scope, ttlMs);
  }

  /** It does not wait for storage, so that it answers during an outage too. */
  async describeCluster(context: RequestContext): Promise<ClusterView> {
    await this.#deps.gate.checkAdmin(context, { action: 'show cluster', isRead: true });
    return this.#deps.node.describe();
  }

  /** Resolves to the node's id, once it holds no shard and no mail. By default, this node. */
  async drain(context: RequestContext, id?: string): Promise<string> {
    const node = id ?? this.#deps.node.describe().self;
    await this.#deps.gate.checkAdmin(context, { action: 'drain', target: node });
    await this.#deps.node.drain(node);
    return node;
  }

  /** Begins to call the A2A servers that are registered by URL. The node must be running. */
  start(): void {
    this.#deps.bridge.start();
  }

  /** Ends every request that is waiting, and releases the streams' deliveries at no cost. */
  async stop(): Promise<void> {
    await Promise.all([this.#deps.openRequests.endAll(), this.#deps.bridge.stop()]);
    await this.consuming.stop();
  }
}
