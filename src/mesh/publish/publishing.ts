import { type AckOutcome, type FollowUp, requestAddress } from '../../actors/topics/protocol.js';
import type { DelayReceipt } from '../../actors/topics/schedule/protocol.js';
import { groupBy, sum } from '../../lib/collections.js';
import { codeOf, hasCode, MeshError } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import { checkLabel, checkTopicName } from '../../model/names.js';
import {
  checkScheduleName,
  checkWithinReach,
  type Delays,
  mapDelays,
  type Schedule,
  type Timing,
} from '../../model/schedule.js';
import { tracePublish } from '../../observability/spans.js';
import { needsRounds, type PublishReceipt } from '../../publishing/appends.js';
import {
  type Destination,
  type LocalReceipt,
  toLater,
  toLite,
  toMailbox,
  toOther,
  toSchedule,
  toTopic,
} from '../../publishing/destinations.js';
import { correlate, type ReplyWait, sendRequest } from '../../publishing/requests.js';
import type { Reservation } from '../../publishing/reservation.js';
import { PublishSession } from '../../publishing/session.js';
import { type LiteTopic, useLiteTopic } from '../../publishing/topics.js';
import type { Access, RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';
import { stopping } from '../open-requests.js';

/** A publish as it has come in. */
export interface UnparsedEvents {
  readonly bodyBytes: number;
  /** Called only if the publish is admitted. A batch should parse each event as it is asked for. */
  parse(): Iterable<MeshEvent>;
}

/** A PUT of a schedule as it has come in. */
interface UnparsedSchedule {
  readonly bodyBytes: number;
  parse(): { readonly event: MeshEvent; readonly timing: Timing };
}

type Receipt = PublishReceipt | LocalReceipt | DelayReceipt | Schedule | AckOutcome | undefined;
type GivenEvents = UnparsedEvents | readonly MeshEvent[];

export interface PublishOptions {
  /** For protocols whose ids are not unique: stores even what looks like a retry. */
  readonly keepRepeats?: boolean;
  /** Of a request that has been admitted already. The caller releases it. */
  readonly reservation?: Reservation;
}

interface Publish<Result> {
  readonly topic: string;
  readonly given: GivenEvents;
  readonly session: PublishSession;
  readonly options: PublishOptions | undefined;
  /** What the gate is asked. Without it, the publish has passed the gate already. */
  readonly action: 'publish' | 'publish lite' | undefined;
  /** For the audit: the name of the schedule. */
  readonly target?: string;
  readonly destination: Destination<Result>;
}

const textBytesOf = ({ json }: MeshEvent) => json.length;
const bytesOf = (given: GivenEvents) =>
  'parse' in given ? given.bodyBytes : sum(given, textBytesOf);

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
    const destination = this.#unlessIntercepted(context, topic, toTopic, (receipt) => receipt);
    return this.#run(context, { topic, given, session, options, action: 'publish', destination });
  }

  /** Confirms from this node's mailbox, without waiting for the topic's owners. */
  publishLocally(
    context: RequestContext,
    topic: string,
    given: GivenEvents,
    session: PublishSession,
    options?: PublishOptions,
  ): Promise<LocalReceipt> {
    const destination = this.#unlessIntercepted(context, topic, toMailbox, ({ offsets }) => ({
      count: offsets.length,
    }));
    return this.#run(context, { topic, given, session, options, action: 'publish', destination });
  }

  /** The events wait outside the topic, and enter it when they are due. */
  publishLater(
    context: RequestContext,
    topic: string,
    given: GivenEvents,
    session: PublishSession,
    { delay, ...options }: Pick<PublishOptions, 'reservation'> & { readonly delay: Delays },
  ): Promise<DelayReceipt> {
    const destination: Destination<DelayReceipt> = (deps, write) => {
      const nowMs = this.deps.clock.wallMs();
      this.#refuseIfIntercepted(context, topic, 'scheduled');
      if (!Array.isArray(delay)) checkWithinReach(delay, 'deliverAt', nowMs);
      else if (delay.length === write.events.length)
        mapDelays(delay, (own) => checkWithinReach(own, 'deliverAt', nowMs));
      else throw new MeshError('INVALID_REQUEST', 'delays must have one entry for each event');
      return toLater(delay)(deps, write);
    };
    return this.#run(context, { topic, given, session, options, action: 'publish', destination });
  }

  /** Creates or replaces a schedule. To the gate, that is a publish of its event. */
  putSchedule(
    context: RequestContext,
    { topic, name }: { readonly topic: string; readonly name: string },
    unparsed: UnparsedSchedule,
    { session, ...options }: Pick<PublishOptions, 'reservation'> & { session: PublishSession },
  ): Promise<Schedule> {
    let parsed: ReturnType<UnparsedSchedule['parse']> | undefined;
    const read = () => (parsed ??= unparsed.parse());
    const given = { bodyBytes: unparsed.bodyBytes, parse: () => [read().event] };
    const destination: Destination<Schedule> = (deps, write) => {
      const { timing } = read();
      checkScheduleName(name);
      checkWithinReach(timing, 'at', this.deps.clock.wallMs());
      this.#refuseIfIntercepted(context, topic, 'scheduled');
      return toSchedule({ name, timing, by: context.owner })(deps, write);
    };
    const publish = { topic, given, session, options, destination };
    return this.#run(context, { ...publish, action: 'publish', target: name });
  }

  /** Each topic's follow-ups are a publish. All wait at their last step, which is the one `ack`. */
  publishFollowUps(
    context: RequestContext,
    followUps: readonly FollowUp[],
    ack: (admitted: readonly FollowUp[]) => Promise<AckOutcome>,
  ): Promise<AckOutcome> {
    const byTopic = [...groupBy(followUps, ({ topic }) => topic)];
    const admitted: FollowUp[] = [];
    const publishFrom = (index: number): Promise<AckOutcome> => {
      const [topic, own] = byTopic[index] ?? [];
      if (topic === undefined || !own) return ack(admitted);
      const goOn = toOther(async (events) => {
        for (const event of events) admitted.push({ topic, event });
        // Without a wait, many topics would make one deep stack.
        await Promise.resolve();
        return publishFrom(index + 1);
      });
      return this.#run(context, {
        topic,
        given: own.map(({ event }) => event),
        session: this.openSession(),
        options: undefined,
        action: 'publish',
        destination: (deps, write) => {
          this.#refuseIfIntercepted(context, topic, 'a follow-up');
          return goOn(deps, write);
        },
      });
    };
    return publishFrom(0);
  }

  publishLite(
    context: RequestContext,
    lite: LiteTopic,
    given: GivenEvents,
    { session, ...options }: PublishOptions & { readonly session: PublishSession },
  ): Promise<undefined> {
    const { topic } = lite;
    const destination = toLite(lite);
    return this.#run(context, {
      topic,
      given,
      session,
      options,
      action: 'publish lite',
      destination,
    });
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
    const { gate, clock, openRequests } = this.deps;
    const { tenant, principal } = context;
    const access = this.#accessTo(tenant, topic, [event], 'publish');
    const grant = await gate.open(context, { ...access, action: 'request' });
    const reply = await openRequests.run(grant, caller, async (signal) => {
      checkTopicName(topic);
      const { id, request } = correlate(clock, event);
      const publish = {
        topic,
        given: [request],
        session: this.openSession(),
        options: { reservation },
        action: undefined,
        destination: toTopic,
      };
      return sendRequest(
        this.deps,
        requestAddress(tenant, id),
        { topic, principal },
        { timeoutMs, signal },
        () => this.#run(context, publish),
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

  /** The way of every publish. It waits for nothing before the commit, unless a step must. */
  async #run<Result extends Receipt>(
    context: RequestContext,
    { topic, given, session, options, action, target, destination }: Publish<Result>,
  ): Promise<Result> {
    const { deps } = this;
    const { admission, gate, meter, clock, tracer } = deps;
    const { tenant } = context;
    const startMs = clock.now();
    const turn = session.begin();
    let count = 'parse' in given ? 0 : given.length;
    let own: Reservation | undefined;
    let endSpans: ((error?: string) => void) | undefined;
    let releaseCharges: (() => void) | undefined;
    try {
      // Before its turn, since a publish takes memory while it waits too.
      const reservation =
        options?.reservation ?? (own = admission.admit(tenant, topic, bytesOf(given)));
      if (turn.waiting) await turn.waiting;
      turn.refuseAfterFailure();

      const parsing = 'parse' in given ? reservation.collect(given.parse(), textBytesOf) : given;
      const parsed = parsing instanceof Promise ? await parsing : parsing;
      const traced = tracePublish(tracer, context, topic, parsed);
      const { events } = traced;
      count = events.length;
      endSpans = traced.endSpans;

      const checking =
        action && gate.check(context, this.#accessTo(tenant, topic, parsed, action, target));
      releaseCharges = checking instanceof Promise ? await checking : checking;
      const measuring = deps.checkDisk();
      if (measuring) await measuring;

      const keepRepeats = options?.keepRepeats;
      const finding = destination(deps, { tenant, topic, events, session, keepRepeats });
      const store = finding instanceof Promise ? await finding : finding;
      turn.refuseAfterFailure();
      const storing = store(turn);
      if (!needsRounds(events)) turn.pass();
      const receipt = await storing;

      this.#count(tenant, topic, count, receipt);
      meter.time('publish_duration', { tenant }, clock.now() - startMs);
      endSpans?.();
      turn.end();
      return receipt;
    } catch (cause) {
      turn.endInFailure();
      const error = hasCode(cause, 'STORAGE_FULL')
        ? new MeshError('DISK_FULL', cause.message)
        : cause;
      const code = codeOf(error);
      if (count > 0) meter.count('refused_events', { tenant, code }, count);
      endSpans?.(code);
      return await deps.fullDisk.rethrow(context, error);
    } finally {
      releaseCharges?.();
      own?.release();
    }
  }

  #accessTo(
    tenant: string,
    topic: string,
    events: readonly MeshEvent[],
    action: string,
    target?: string,
  ): Access {
    const charges = () => [
      ...(action === 'publish' ? this.deps.backlogs.chargesFor(tenant, topic, events.length) : []),
      { resource: 'THROUGHPUT', amount: events.length } as const,
    ];
    return { operation: 'PUBLISH', action, topic, target, events, charges };
  }

  #refuseIfIntercepted(context: RequestContext, topic: string, what: string): void {
    if (!this.deps.interceptPublish(context, topic)) return;
    throw new MeshError(
      'INVALID_REQUEST',
      `the mesh acts on what is published under this name at once, so it cannot be ${what}`,
    );
  }

  /** If a layer above the topics takes the events, the topic gets none. */
  #unlessIntercepted<Result>(
    context: RequestContext,
    topic: string,
    destination: Destination<Result>,
    toResult: (receipt: PublishReceipt) => Result,
  ): Destination<Result> {
    const intercept = this.deps.interceptPublish(context, topic);
    if (!intercept) return destination;
    return async (deps, write) => {
      const receipt = await intercept(write.events);
      return receipt ? () => Promise.resolve(toResult(receipt)) : destination(deps, write);
    };
  }

  #count(tenant: string, topic: string, events: number, receipt: Receipt): void {
    const { backlogs, meter } = this.deps;
    if (receipt && 'timing' in receipt) return;
    if (receipt && 'isPublished' in receipt) {
      if (!receipt.isPublished) return;
      meter.count('follow_up_events', { tenant, topic }, events);
    }
    const duplicates = receipt && 'duplicates' in receipt ? receipt.duplicates.length : 0;
    if (receipt && 'deliverAtMs' in receipt)
      meter.count('delayed_events', { tenant, topic }, events - duplicates);
    else backlogs.add(tenant, topic, events);
    meter.count('published_events', { tenant, topic }, events);
    if (duplicates > 0) meter.count('duplicate_events', { tenant, topic }, duplicates);
  }
}
