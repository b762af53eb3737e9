import { withinWait } from '../../actors/runtime/within-wait.js';
import { type OpenRequest, requestAddress } from '../../actors/topics/protocol.js';
import { unlessAborted } from '../../lib/async.js';
import { MeshError } from '../../model/errors.js';
import {
  attributesOf,
  type MeshEvent,
  parseEvent,
  UNLIMITED,
  withAttributes,
} from '../../model/event/index.js';
import { checkLabel, checkTopicName } from '../../model/names.js';
import { PublishSession } from '../../publishing/session.js';
import type { RequestContext } from '../../security/gate/index.js';
import type { OperationDependencies } from '../dependencies.js';
import { stopping } from '../open-requests.js';
import { observePublish, publishAccess } from './publishing.js';

/** A request stays open this long unless renewed, so one whose caller has gone is soon forgotten. */
const OPEN_MS = 60_000;

type RequestAddress = ReturnType<typeof requestAddress>;

export interface RequestOptions {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

/** A request is an ordinary event whose publisher waits for a reply to its `emcorrelationid`. */
export class Requesting {
  readonly #deps: OperationDependencies;

  constructor(deps: OperationDependencies) {
    this.#deps = deps;
  }

  /** Resolves to the JSON text of the first reply. */
  async request(
    context: RequestContext,
    topic: string,
    event: MeshEvent,
    { timeoutMs, signal: caller }: RequestOptions,
  ): Promise<Uint8Array> {
    const deps = this.#deps;
    const { gate, node, clock, openRequests, writer, uniqueId } = deps;
    const { tenant, principal } = context;
    const pass = await gate.open(context, {
      ...publishAccess(deps, context, topic, [event]),
      action: 'request',
    });
    const reply = await openRequests.run(pass, caller, async (signal) => {
      checkTopicName(topic);
      const { id, request } = this.#correlate(event);
      const address = requestAddress(tenant, id);
      await node.ask(address, 'open', { topic, principal, forMs: Math.min(timeoutMs, OPEN_MS) });
      // Counted from here, so that the actor has stopped taking replies when the caller gives up.
      const deadlineMs = clock.now() + timeoutMs;
      const publish = { topic, events: [request], session: new PublishSession(uniqueId) };
      await observePublish(deps, context, publish, (write) => writer.toTopic(topic, write));
      return this.#awaitReply(address, { topic, principal }, deadlineMs, signal);
    });
    pass.withdrawn.throwIfAborted();
    if (reply === undefined) throw stopping();
    if (reply === null) {
      throw new MeshError('REPLY_TIMEOUT', `request timeout: no reply within ${timeoutMs} ms`);
    }
    return reply;
  }

  /** Whoever may read the request's topic may answer it. The request is found in memory. */
  async reply(context: RequestContext, correlationId: string, event: MeshEvent): Promise<void> {
    const { gate, node } = this.#deps;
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

  #correlate(event: MeshEvent): { id: string; request: MeshEvent } {
    const { clock } = this.#deps;
    const given = attributesOf(event.json).emcorrelationid;
    // Whoever knows the id can answer, so one that we make must not be guessable.
    const id = given === undefined ? `req-${clock.randomId()}${clock.randomId()}` : String(given);
    checkLabel(id, 'emcorrelationid');
    if (given !== undefined) return { id, request: event };
    return {
      id,
      request: parseEvent(withAttributes(event.json, { emcorrelationid: id }), UNLIMITED),
    };
  }

  /** Null after the deadline; undefined if the signal aborts. */
  async #awaitReply(
    address: RequestAddress,
    request: Omit<OpenRequest, 'forMs'>,
    deadlineMs: number,
    signal: AbortSignal,
  ) {
    const { node, clock } = this.#deps;
    for (;;) {
      const forMs = Math.min(Math.max(0, deadlineMs - clock.now()), OPEN_MS);
      const waitMs = Math.min(forMs, OPEN_MS / 2);
      const asking = node.ask(address, 'await', { ...request, forMs, waitMs }, waitMs);
      const awaited = withinWait(clock, deadlineMs - clock.now(), asking);
      const reply = await unlessAborted(
        awaited.then((json) => json ?? null),
        signal,
      );
      if (reply !== null || forMs === waitMs || clock.now() >= deadlineMs) return reply;
    }
  }
}
