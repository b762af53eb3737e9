import type { ClusterView } from '../actors/runtime/node.js';
import type { Limits } from '../model/limits.js';
import type { Operation, RequestContext } from '../security/gate.js';
import { Consuming } from './consuming.js';
import type { Core, MeshParts } from './core.js';
import { DeadLetterAdmin } from './dead-letter-admin.js';
import { OpenRequests } from './open-requests.js';
import { Publishing } from './publishing.js';
import { Requesting } from './requesting.js';
import { Settling } from './settling.js';
import { Subscribing } from './subscribing.js';
import { SubscriptionAdmin } from './subscription-admin.js';
import { Tailing } from './tailing.js';
import { TopicAdmin } from './topic-admin.js';

export type { DeliveryBatch, Delivery } from '../actors/topics/feed/puller.js';
export type { Settlement } from '../actors/topics/protocol.js';
export type { RequestContext } from '../security/gate.js';
export type { Stream, StreamSink } from './consuming.js';
export type { DeadLetter, DeadLetterSelection } from './dead-letter-admin.js';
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
  readonly topics: TopicAdmin;
  readonly subscriptions: SubscriptionAdmin;
  readonly deadLetters: DeadLetterAdmin;
  readonly #core: Core;

  constructor(parts: MeshParts) {
    const core = { ...parts, openRequests: new OpenRequests(parts.limits.openRequests) };
    this.#core = core;
    this.limits = parts.limits;
    this.publishing = new Publishing(core);
    this.subscribing = new Subscribing(core);
    this.consuming = new Consuming(core);
    this.settling = new Settling(core);
    this.tailing = new Tailing(core);
    this.requesting = new Requesting(core, this.publishing);
    this.topics = new TopicAdmin(core);
    this.subscriptions = new SubscriptionAdmin(core);
    this.deadLetters = new DeadLetterAdmin(core);
  }

  get isStopping(): boolean {
    return this.#core.openRequests.isStopping;
  }

  /** Lets ingress refuse a caller before it reads or validates the request. */
  authorize(context: RequestContext, operation: Operation): void {
    this.#core.gate.check(context, operation);
  }

  /** It does not wait for storage, so that it answers during an outage too. */
  describeCluster(context: RequestContext): ClusterView {
    this.authorize(context, 'ADMIN');
    return this.#core.node.describe();
  }

  /** Resolves to the node's id, once it holds no shard and no mail. By default, this node. */
  async drain(context: RequestContext, id?: string): Promise<string> {
    const node = id ?? this.describeCluster(context).self;
    this.authorize(context, 'ADMIN');
    await this.#core.node.drain(node);
    return node;
  }

  /** Ends every request that is waiting, and releases the streams' deliveries at no cost. */
  async stop(): Promise<void> {
    await this.#core.openRequests.endAll();
    this.consuming.stop();
  }
}
