import type { ClusterView } from '../actors/runtime/node.js';
import type { Limits } from '../model/limits.js';
import type { Presented, RequestContext, TicketScope } from '../security/gate/index.js';
import { Agents } from './agents/agents.js';
import { Bridge } from './agents/bridge/bridge.js';
import { OpenTasks } from './agents/open-tasks.js';
import { Serving } from './agents/serving.js';
import { Sessions } from './agents/sessions.js';
import { Tasks } from './agents/tasks.js';
import { Backlogs } from './backlogs.js';
import { ClientAdmin } from './client-admin.js';
import { ConnectorDefinitions } from './connectors/definitions.js';
import { ConnectorRuns } from './connectors/runs.js';
import { Scheduler } from './connectors/scheduler.js';
import { Consuming } from './consuming.js';
import { checkAdmin, type Core } from './core.js';
import { DeadLetterAdmin } from './dead-letter-admin.js';
import { EventSearch } from './event-search.js';
import { FullDisk } from './full-disk.js';
import { GateAdmin } from './gate-admin.js';
import { Monitoring } from './monitoring.js';
import { OpenRequests } from './open-requests.js';
import type { MeshParts } from './parts.js';
import { Publishing } from './publishing.js';
import { Requesting } from './requesting.js';
import { SchemaAdmin } from './schema-admin.js';
import { Settling } from './settling.js';
import { Subscribing } from './subscribing.js';
import { SubscriptionAdmin } from './subscription-admin.js';
import { Tailing } from './tailing.js';
import { TopicAdmin } from './topic-admin.js';
import { Writer } from './writer.js';

export type { DeliveryBatch, Delivery } from '../actors/topics/feed/puller.js';
export type { Settlement } from '../actors/topics/protocol.js';
export { FATES } from '../actors/topics/search-protocol.js';
export type { Pass, Presented, RequestContext } from '../security/gate/index.js';
export type { AgentStatus } from './agents/agents.js';
export type { SendRequest } from './agents/sending.js';
export type { HeldTask } from './agents/serving.js';
export type { Stream, StreamSink } from './consuming.js';
export type { DeadLetter, DeadLetterSelection } from './dead-letter-admin.js';
export type { FoundEvent } from './event-search.js';
export type { PublishSession } from './publish-session.js';
export type { SubscriptionReport, SubscriptionSummary } from './subscription-admin.js';
export type { TopicReport } from './topic-admin.js';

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
  readonly scheduler: Scheduler;
  readonly topics: TopicAdmin;
  readonly schemas: SchemaAdmin;
  readonly subscriptions: SubscriptionAdmin;
  readonly deadLetters: DeadLetterAdmin;
  readonly clients: ClientAdmin;
  readonly gate: GateAdmin;
  readonly search: EventSearch;
  readonly monitoring: Monitoring;
  readonly #core: Core;

  constructor(parts: MeshParts) {
    const openTasks = new OpenTasks(parts);
    const backlogs = new Backlogs(parts, openTasks);
    const core = {
      ...parts,
      openRequests: new OpenRequests(parts.limits.openRequests),
      openTasks,
      bridge: new Bridge(parts),
      backlogs,
      fullDisk: new FullDisk(parts, backlogs),
      writer: new Writer(parts),
      spreadDefinitions: parts.node.council.define('definitions', () => parts.catalog.fresh()),
    };
    this.#core = core;
    this.limits = parts.limits;
    this.publishing = new Publishing(core);
    this.subscribing = new Subscribing(core);
    this.consuming = new Consuming(core);
    this.settling = new Settling(core);
    this.tailing = new Tailing(core);
    this.requesting = new Requesting(core);
    this.agents = new Agents(core);
    this.tasks = new Tasks(core);
    this.serving = new Serving(core);
    this.sessions = new Sessions(core);
    this.scheduler = new Scheduler(core);
    this.connectors = new ConnectorDefinitions(core, this.scheduler);
    this.connectorRuns = new ConnectorRuns(core);
    this.topics = new TopicAdmin(core);
    this.schemas = new SchemaAdmin(core);
    this.subscriptions = new SubscriptionAdmin(core);
    this.deadLetters = new DeadLetterAdmin(core);
    this.clients = new ClientAdmin(core);
    this.gate = new GateAdmin(core);
    this.search = new EventSearch(core);
    this.monitoring = new Monitoring(core, () => this.consuming.openDeliveries);
  }

  get isStopping(): boolean {
    return this.#core.openRequests.isStopping;
  }

  /** Whether a caller needs no credential. */
  get isOpen(): boolean {
    return this.#core.gate.isOpen;
  }

  /** The only way to a context. Ingress calls it before it reads or validates a request. */
  identify(presented: Presented, asOperator: boolean): RequestContext | Promise<RequestContext> {
    return this.#core.gate.identify(presented, asOperator);
  }

  issueTicket(context: RequestContext, scope: TicketScope, ttlMs: number) {
    return this.#core.gate.issueTicket(context, scope, ttlMs);
  }

  /** It does not wait for storage, so that it answers during an outage too. */
  async describeCluster(context: RequestContext): Promise<ClusterView> {
    await checkAdmin(this.#core, context, { action: 'show cluster', isRead: true });
    return this.#core.node.describe();
  }

  /** Resolves to the node's id, once it holds no shard and no mail. By default, this node. */
  async drain(context: RequestContext, id?: string): Promise<string> {
    const node = id ?? this.#core.node.describe().self;
    await checkAdmin(this.#core, context, { action: 'drain', target: node });
    await this.#core.node.drain(node);
    return node;
  }

  /** Begins to call the A2A servers that are registered by URL. The node must be running. */
  start(): void {
    this.#core.bridge.start();
  }

  /** Ends every request that is waiting, and releases the streams' deliveries at no cost. */
  async stop(): Promise<void> {
    await Promise.all([this.#core.openRequests.endAll(), this.#core.bridge.stop()]);
    await this.consuming.stop();
  }
}
