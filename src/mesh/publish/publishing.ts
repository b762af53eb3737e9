import { requestAddress } from '../../actors/topics/protocol.js';
import type { DelayReceipt } from '../../actors/topics/schedule/protocol.js';
import { MeshError } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import { checkLabel, checkTopicName } from '../../model/names.js';
import { mapPerEvent } from '../../model/event/refusals.js';
import {
  checkScheduleName,
  checkWithinReach,
  type Delays,
  type Schedule,
  type Timing,
} from '../../model/schedule.js';
import type { PublishReceipt } from '../../publishing/appends.js';
import {
  type Destination,
  type LocalReceipt,
  toLater,
  toLite,
  toMailbox,
  toSchedule,
  toTopic,
} from '../../publishing/destinations.js';
import { correlate, type ReplyWait, sendRequest } from '../../publishing/requests.js';
import { PublishSession } from '../../publishing/session.js';
import { type LiteTopic, useLiteTopic } from '../../publishing/topics.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';
import { stopping } from '../open-requests.js';
import {
  accessTo,
  type GivenEvents,
  type PublishOptions,
  refuseIfIntercepted,
  runPublish,
} from './run-publish.js';

/** A PUT of a schedule as it has come in. */
interface UnparsedSchedule {
  readonly bodyBytes: number;
  parse(): { readonly event: MeshEvent; readonly timing: Timing };
}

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
    return runPublish(this.deps, context, {
      topic,
      given,
      session,
      options,
      action: 'publish',
      destination,
    });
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
    return runPublish(this.deps, context, {
      topic,
      given,
      session,
      options,
      action: 'publish',
      destination,
    });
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
      refuseIfIntercepted(this.deps, context, topic, 'scheduled');
      if (!Array.isArray(delay)) checkWithinReach(delay, 'deliverAt', nowMs);
      else if (delay.length === write.events.length)
        mapPerEvent(delay, (own) => checkWithinReach(own, 'deliverAt', nowMs));
      else throw new MeshError('INVALID_REQUEST', 'delays must have one entry for each event');
      return toLater(delay)(deps, write);
    };
    return runPublish(this.deps, context, {
      topic,
      given,
      session,
      options,
      action: 'publish',
      destination,
    });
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
      refuseIfIntercepted(this.deps, context, topic, 'scheduled');
      return toSchedule({ name, timing, by: context.owner })(deps, write);
    };
    const publish = { topic, given, session, options, destination };
    return runPublish(this.deps, context, { ...publish, action: 'publish', target: name });
  }

  publishLite(
    context: RequestContext,
    lite: LiteTopic,
    given: GivenEvents,
    { session, ...options }: PublishOptions & { readonly session: PublishSession },
  ): Promise<undefined> {
    const { topic } = lite;
    const destination = toLite(lite);
    return runPublish(this.deps, context, {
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
    const access = accessTo(this.deps, tenant, topic, [event], 'publish');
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
        () => runPublish(this.deps, context, publish),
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
}
