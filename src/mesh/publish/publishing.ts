import { codeOf } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import { tracePublish } from '../../observability/spans.js';
import { PublishSession } from '../../publishing/session.js';
import { type LiteTopic, useLiteTopic } from '../../publishing/topics.js';
import type { PublishReceipt, PublishWrite } from '../../publishing/writer.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import { type OperationDependencies, Operations } from '../dependencies.js';

/** What the gate is asked before events go to a topic. */
export function publishAccess(
  deps: OperationDependencies,
  { tenant }: RequestContext,
  topic: string,
  events: readonly MeshEvent[],
): Access {
  return {
    operation: 'PUBLISH',
    action: 'publish',
    topic,
    events,
    charges: () => [
      ...deps.backlogs.chargesFor(tenant, topic, events.length),
      { resource: 'THROUGHPUT', amount: events.length },
    ],
  };
}

/** Traces, counts and times a publish. Without `access`, it has passed the gate already. */
export async function observePublish<Result extends PublishReceipt | undefined>(
  deps: OperationDependencies,
  context: RequestContext,
  publish: {
    topic: string;
    events: readonly MeshEvent[];
    session: PublishSession;
    access?: Access;
  },
  store: (write: PublishWrite) => Promise<Result>,
): Promise<Result> {
  const { gate, meter, clock, backlogs, tracer } = deps;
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
    return await deps.fullDisk.rethrow(context, error);
  } finally {
    release?.();
  }
}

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
    const { deps } = this;
    const access = publishAccess(deps, context, topic, events);
    return observePublish(deps, context, { topic, events, session, access }, (write) =>
      deps.writer.toTopic(topic, {
        ...write,
        keepRepeats,
        intercept: deps.interceptPublish(context, topic, events),
      }),
    );
  }

  /** Confirms from this node's mailbox, without waiting for the topic's owners. */
  publishLocally(
    context: RequestContext,
    topic: string,
    events: readonly MeshEvent[],
    session: PublishSession,
  ): Promise<undefined> {
    const { deps } = this;
    const access = publishAccess(deps, context, topic, events);
    return observePublish(deps, context, { topic, events, session, access }, (write) =>
      deps.writer.toMailbox(topic, {
        ...write,
        intercept: deps.interceptPublish(context, topic, events),
      }),
    );
  }

  publishLite(
    context: RequestContext,
    lite: LiteTopic,
    events: readonly MeshEvent[],
    { session, keepRepeats }: { session: PublishSession; keepRepeats?: boolean },
  ): Promise<undefined> {
    const { deps } = this;
    const { topic } = lite;
    const charges = () => [{ resource: 'THROUGHPUT', amount: events.length } as const];
    const access: Access = { operation: 'PUBLISH', action: 'publish lite', topic, events, charges };
    return observePublish(deps, context, { topic, events, session, access }, (write) =>
      deps.writer.toLite(lite, { ...write, keepRepeats }),
    );
  }

  /** Resolves if the caller could publish to this lite topic. */
  async checkLite(context: RequestContext, lite: LiteTopic): Promise<void> {
    await this.deps.gate.check(context, {
      operation: 'PUBLISH',
      action: 'create lite',
      topic: lite.topic,
    });
    await useLiteTopic(this.deps, context.tenant, lite);
  }
}
