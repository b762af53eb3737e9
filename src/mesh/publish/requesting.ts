import { requestAddress } from '../../actors/topics/protocol.js';
import { MeshError } from '../../model/errors.js';
import type { MeshEvent } from '../../model/event/index.js';
import { checkLabel, checkTopicName } from '../../model/names.js';
import { correlate, type ReplyWait, sendRequest } from '../../publishing/requests.js';
import { PublishSession } from '../../publishing/session.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';
import { stopping } from '../open-requests.js';
import { observePublish, publishAccess } from './publishing.js';

/** A request is an ordinary event whose publisher waits for a reply to its `emcorrelationid`. */
export class Requesting extends Operations {
  /** Resolves to the JSON text of the first reply. */
  async request(
    context: RequestContext,
    topic: string,
    event: MeshEvent,
    { timeoutMs, signal: caller }: ReplyWait,
  ): Promise<Uint8Array> {
    const { deps } = this;
    const { gate, clock, openRequests, writer, uniqueId } = deps;
    const { tenant, principal } = context;
    const grant = await gate.open(context, {
      ...publishAccess(deps, context, topic, [event]),
      action: 'request',
    });
    const reply = await openRequests.run(grant, caller, async (signal) => {
      checkTopicName(topic);
      const { id, request } = correlate(clock, event);
      const publish = { topic, events: [request], session: new PublishSession(uniqueId) };
      return sendRequest(
        deps,
        requestAddress(tenant, id),
        { topic, principal },
        { timeoutMs, signal },
        () => observePublish(deps, context, publish, (write) => writer.toTopic(topic, write)),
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
}
