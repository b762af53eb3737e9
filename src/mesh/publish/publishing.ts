import { requestAddress } from '../../actors/topics/protocol.js';
import { codeOf, MeshError } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import { checkLabel, checkTopicName } from '../../model/names.js';
import { tracePublish } from '../../observability/spans.js';
import { correlate, type ReplyWait, sendRequest } from '../../publishing/requests.js';
import { PublishSession } from '../../publishing/session.js';
import { type LiteTopic, useLiteTopic } from '../../publishing/topics.js';
import type { PublishReceipt, PublishWrite } from '../../publishing/writer.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';
import { stopping } from '../open-requests.js';

/** Every way in for events. Each resolves only once they are on disk. */
export class Publishing extends Operations {
  openSession(): PublishSession {
    return new PublishSession(this.deps.uniqueId);
  }

  publish(
    context: RequestContext,
    topic: string,
    events: readonly MeshEvent[],
    session: PublishSession,
    { keepRepeats }: Pick<PublishWrite, 'keepRepeats'> = {},
  ): Promise<PublishReceipt> {
    const access = this.#accessTo(context, topic, events);
    const intercept = this.deps.interceptPublish(context, topic, events);
    return this.#observe(context, { topic, events, session, access }, (write) =>
      this.deps.writer.toTopic(topic, { ...write, keepRepeats, intercept }),
    );
  }

  /** Confirms from this node's mailbox, without waiting for the topic's owners. */
  publishLocally(
    context: RequestContext,
    topic: string,
    events: readonly MeshEvent[],
    session: PublishSession,
  ): Promise<undefined> {
    const access = this.#accessTo(context, topic, events);
    const intercept = this.deps.interceptPublish(context, topic, events);
    return this.#observe(context, { topic, events, session, access }, (write) =>
      this.deps.writer.toMailbox(topic, { ...write, intercept }),
    );
  }

  publishLite(
    context: RequestContext,
    lite: LiteTopic,
    events: readonly MeshEvent[],
    { session, keepRepeats }: Pick<PublishWrite, 'session' | 'keepRepeats'>,
  ): Promise<undefined> {
    const { topic } = lite;
    const charges = () => [{ resource: 'THROUGHPUT', amount: events.length } as const];
    const access: Access = { operation: 'PUBLISH', action: 'publish lite', topic, events, charges };
    return this.#observe(context, { topic, events, session, access }, (write) =>
      this.deps.writer.toLite(lite, { ...write, keepRepeats }),
    );
  }

  /** Resolves if the caller could publish to this lite topic. */
  async checkLite(context: RequestContext, lite: LiteTopic): Promise<void> {
    const { topic } = lite;
    await this.deps.gate.check(context, { operation: 'PUBLISH', action: 'create lite', topic });
    await useLiteTopic(this.deps, context.tenant, lite);
  }

  /** Publishes an event, and resolves to the JSON text of the first reply to its `emcorrelationid`. */
  async request(
    context: RequestContext,
    topic: string,
    event: MeshEvent,
    { timeoutMs, signal: caller }: ReplyWait,
  ): Promise<Uint8Array> {
    const { gate, clock, openRequests, writer } = this.deps;
    const { tenant, principal } = context;
    const access = this.#accessTo(context, topic, [event]);
    const grant = await gate.open(context, { ...access, action: 'request' });
    const reply = await openRequests.run(grant, caller, async (signal) => {
      checkTopicName(topic);
      const { id, request } = correlate(clock, event);
      const publish = { topic, events: [request], session: this.openSession() };
      return sendRequest(
        this.deps,
        requestAddress(tenant, id),
        { topic, principal },
        { timeoutMs, signal },
        () => this.#observe(context, publish, (write) => writer.toTopic(topic, write)),
      );
    });
    grant.withdrawn.throwIfAborted();
    if (reply === undefined) throw stopping();
    if (reply === null) {
      throw new MeshError('REPLY_TIMEOUT', `request timeout: no reply within ${timeoutMs} ms`);
    }
    return reply;
  }

  /** Whoever may read the request's topic may answer it. The request is found in memory. */
  async reply(context: RequestContext, correlationId: string, event: MeshEvent): Promise<void> {
    const { gate, node } = this.deps;
    checkLabel(correlationId, 'correlationId');
    const address = requestAddress(context.tenant, correlationId);
    const topic = (await node.ask(address, 'topic', null)) ?? undefined;
    await gate.check(context, { operation: 'SUBSCRIBE', action: 'reply', topic, events: [event] });
    if (topic !== undefined && (await node.ask(address, 'reply', { topic, json: event.json })))
      return;
    throw new MeshError(
      'REQUEST_NOT_FOUND',
      'no request is waiting for this correlationId; it has had its reply, or has timed out',
    );
  }

  /** What the gate is asked before events go to a topic. */
  #accessTo({ tenant }: RequestContext, topic: string, events: readonly MeshEvent[]): Access {
    const charges = () => [
      ...this.deps.backlogs.chargesFor(tenant, topic, events.length),
      { resource: 'THROUGHPUT', amount: events.length } as const,
    ];
    return { operation: 'PUBLISH', action: 'publish', topic, events, charges };
  }

  /** Traces, counts and times a publish. Without `access`, it has passed the gate already. */
  async #observe<Result extends PublishReceipt | undefined>(
    context: RequestContext,
    publish: Pick<PublishWrite, 'events' | 'session'> & { topic: string; access?: Access },
    store: (write: PublishWrite) => Promise<Result>,
  ): Promise<Result> {
    const { gate, meter, clock, backlogs, tracer, fullDisk } = this.deps;
    const { tenant } = context;
    const { topic, session, access } = publish;
    const { events, endSpans } = tracePublish(tracer, context, topic, publish.events);
    const startMs = clock.now();
    let release: (() => void) | undefined;
    const admit = access && (async () => (release = await gate.check(context, access)));
    try {
      const receipt = await store({ tenant, events, session, admit });
      const duplicates = receipt?.duplicates.length ?? 0;
      backlogs.add(tenant, topic, events.length);
      meter.count('published_events', { tenant, topic }, events.length);
      if (duplicates > 0) meter.count('duplicate_events', { tenant, topic }, duplicates);
      meter.time('publish_duration', { tenant }, clock.now() - startMs);
      endSpans?.();
      return receipt;
    } catch (error) {
      const code = codeOf(error);
      meter.count('refused_events', { tenant, code }, events.length);
      endSpans?.(code);
      return await fullDisk.rethrow(context, error);
    } finally {
      release?.();
    }
  }
}
