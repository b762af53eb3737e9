import { requestAddress } from '../../actors/topics/protocol.js';
import { sum } from '../../lib/collections.js';
import { codeOf, MeshError } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import { checkLabel, checkTopicName } from '../../model/names.js';
import { tracePublish } from '../../observability/spans.js';
import type { PublishReceipt } from '../../publishing/appends.js';
import { correlate, type ReplyWait, sendRequest } from '../../publishing/requests.js';
import type { Reservation } from '../../publishing/reservation.js';
import { PublishSession } from '../../publishing/session.js';
import { type LiteTopic, useLiteTopic } from '../../publishing/topics.js';
import type { LocalReceipt, PublishWrite } from '../../publishing/writer.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';
import { stopping } from '../open-requests.js';

/** A publish as it has come in. */
export interface UnparsedEvents {
  readonly bodyBytes: number;
  /** Called only if the publish is admitted. A batch should parse each event as it is asked for. */
  parse(): Iterable<MeshEvent>;
}

type GivenEvents = UnparsedEvents | readonly MeshEvent[];

export interface PublishOptions extends Pick<PublishWrite, 'keepRepeats'> {
  /** Of a request that has been admitted already. The caller releases it. */
  readonly reservation?: Reservation;
}

interface Publish extends PublishOptions, Pick<PublishWrite, 'session' | 'intercept'> {
  readonly topic: string;
  readonly given: GivenEvents;
  /** Without it, the publish has passed the gate already. */
  readonly accessOf?: (events: readonly MeshEvent[]) => Access;
}

const textBytesOf = ({ json }: MeshEvent) => json.length;

/** Every way in for events. Each resolves only once they are on disk. */
export class Publishing extends Operations {
  openSession(): PublishSession {
    return new PublishSession(this.deps.uniqueId);
  }

  publish(
    context: RequestContext,
    topic: string,
    given: GivenEvents,
    session: PublishSession,
    options?: PublishOptions,
  ): Promise<PublishReceipt> {
    const publish = this.#toTopic(context, topic, given, session, options);
    return this.#run(context, publish, (write) => this.deps.writer.toTopic(topic, write));
  }

  /** Confirms from this node's mailbox, without waiting for the topic's owners. */
  publishLocally(
    context: RequestContext,
    topic: string,
    given: GivenEvents,
    session: PublishSession,
    options?: PublishOptions,
  ): Promise<LocalReceipt> {
    const publish = this.#toTopic(context, topic, given, session, options);
    return this.#run(context, publish, (write) => this.deps.writer.toMailbox(topic, write));
  }

  publishLite(
    context: RequestContext,
    lite: LiteTopic,
    given: GivenEvents,
    options: PublishOptions & Pick<PublishWrite, 'session'>,
  ): Promise<undefined> {
    const { topic } = lite;
    const accessOf = (events: readonly MeshEvent[]): Access => {
      const charges = () => [{ resource: 'THROUGHPUT', amount: events.length } as const];
      return { operation: 'PUBLISH', action: 'publish lite', topic, events, charges };
    };
    return this.#run(context, { ...options, topic, given, accessOf }, (write) =>
      this.deps.writer.toLite(lite, write),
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
    { timeoutMs, signal: caller, reservation }: ReplyWait & Pick<PublishOptions, 'reservation'>,
  ): Promise<Uint8Array> {
    const { gate, clock, openRequests, writer } = this.deps;
    const { tenant, principal } = context;
    const access = this.#accessTo(context, topic, [event]);
    const grant = await gate.open(context, { ...access, action: 'request' });
    const reply = await openRequests.run(grant, caller, async (signal) => {
      checkTopicName(topic);
      const { id, request } = correlate(clock, event);
      const publish = { topic, given: [request], session: this.openSession(), reservation };
      return sendRequest(
        this.deps,
        requestAddress(tenant, id),
        { topic, principal },
        { timeoutMs, signal },
        () => this.#run(context, publish, (write) => writer.toTopic(topic, write)),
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

  #toTopic(
    context: RequestContext,
    topic: string,
    given: GivenEvents,
    session: PublishSession,
    { keepRepeats, reservation }: PublishOptions = {},
  ): Publish {
    const accessOf = (events: readonly MeshEvent[]) => this.#accessTo(context, topic, events);
    const intercept = this.deps.interceptPublish(context, topic);
    return { topic, given, session, keepRepeats, reservation, accessOf, intercept };
  }

  /** Before the session, since a publish takes memory while it waits for its turn too. */
  #admit(tenant: string, { topic, given, session }: Publish): Reservation {
    try {
      const bytes = 'parse' in given ? given.bodyBytes : sum(given, textBytesOf);
      return this.deps.admission.admit(tenant, topic, bytes);
    } catch (error) {
      session.fail();
      throw error;
    }
  }

  /** Admits a publish, has it parsed, checked and stored, and traces, counts and times it. */
  async #run<Result extends PublishReceipt | LocalReceipt | undefined>(
    context: RequestContext,
    publish: Publish,
    store: (write: PublishWrite) => Promise<Result>,
  ): Promise<Result> {
    const { gate, meter, clock, backlogs, tracer, fullDisk } = this.deps;
    const { tenant } = context;
    const { topic, given, session, keepRepeats, intercept, accessOf } = publish;
    const startMs = clock.now();
    let count = 'parse' in given ? 0 : given.length;
    let own: Reservation | undefined;
    let endSpans: ((error?: string) => void) | undefined;
    let releaseCharges: (() => void) | undefined;

    async function read(admitted: Reservation): Promise<readonly MeshEvent[]> {
      const reading = 'parse' in given ? admitted.collect(given.parse(), textBytesOf) : given;
      const events = reading instanceof Promise ? await reading : reading;
      const traced = tracePublish(tracer, context, topic, events);
      count = events.length;
      endSpans = traced.endSpans;
      if (accessOf) releaseCharges = await gate.check(context, accessOf(events));
      return traced.events;
    }

    try {
      const admitted = publish.reservation ?? (own = this.#admit(tenant, publish));
      const write = { tenant, session, keepRepeats, intercept, read: () => read(admitted) };
      const receipt = await store(write);
      const duplicates = receipt && 'duplicates' in receipt ? receipt.duplicates.length : 0;
      backlogs.add(tenant, topic, count);
      meter.count('published_events', { tenant, topic }, count);
      if (duplicates > 0) meter.count('duplicate_events', { tenant, topic }, duplicates);
      meter.time('publish_duration', { tenant }, clock.now() - startMs);
      endSpans?.();
      return receipt;
    } catch (error) {
      const code = codeOf(error);
      if (count > 0) meter.count('refused_events', { tenant, code }, count);
      endSpans?.(code);
      return await fullDisk.rethrow(context, error);
    } finally {
      releaseCharges?.();
      own?.release();
    }
  }
}
