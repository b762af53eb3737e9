import { randomUUID } from 'node:crypto';
import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { MeshError } from '../../../model/errors.js';
import type { EventLimits } from '../../../model/event/index.js';
import { type AddressedEvent, eventOfMessage } from '../../../model/eventmesh/message.js';
import { validFields } from '../../../model/validate.js';
import { parseJson } from '../../json.js';
import { contextOf, type Routes } from '../../routing.js';
import { topicNames } from '../common/items.js';
import { subscribeWebhook, unsubscribeWebhook } from '../common/webhooks.js';
import { bodyOf } from './path-style.js';
import { withPublisher } from './publishers.js';
import { EVENTMESH_ROUTE } from './ret-codes.js';

// EventMesh 2's bridge for older clients. Its errors are those of the modern routes.

const text = z.string().min(1).nullish();
const messages = z.array(
  z.object({ topic: z.string(), content: z.string(), bizSeqNo: text, uniqueId: text }),
);
const subscription = z.object({
  url: text,
  callbackUrl: text,
  consumerGroup: text,
  groupName: text,
  secret: z.string().max(256).nullish(),
  topics: topicNames,
});

function subscriptionIn(request: FastifyRequest) {
  const { topics, secret, ...given } = bodyOf(subscription, request);
  const url = given.url ?? given.callbackUrl;
  if (!url) throw new MeshError('INVALID_REQUEST', "missing field 'url'");
  return {
    topics,
    secret,
    endpoint: { url, group: given.consumerGroup ?? given.groupName ?? 'default' },
  };
}

function* eventsIn(body: Buffer, limits: EventLimits): Generator<AddressedEvent> {
  const given = validFields(messages, [parseJson(body, 'the body')].flat());
  for (const { topic, content, bizSeqNo, uniqueId } of given) {
    const id = bizSeqNo ?? randomUUID();
    const defaults = { id, source: `legacy:${uniqueId ?? id}`, type: 'eventmesh.message' };
    const attributes = {
      bizseqno: id,
      uniqueid: uniqueId ?? id,
      protocoltype: 'eventmeshmessage',
      protocoldesc: 'http',
    };
    yield eventOfMessage({ topic, content, attributes, defaults }, limits);
  }
}

export const bridgeRoutes: Routes = (app, mesh) => {
  app.post('/eventmesh/publish', EVENTMESH_ROUTE, async (request) => {
    const body = request.body as Buffer;
    await withPublisher(mesh, request, (publisher) =>
      publisher.publishBatch(body.length, eventsIn(body, mesh.limits)),
    );
    return { status: 'ok' };
  });

  app.post('/eventmesh/subscribe', EVENTMESH_ROUTE, async (request) => {
    const { topics, secret, endpoint } = subscriptionIn(request);
    const items = topics.map((topic) => ({ topic, mode: 'BROADCASTING', type: 'ASYNC' }) as const);
    const form = { format: 'eventmesh-bridge', secrets: secret ? [secret] : [] } as const;
    await subscribeWebhook(mesh, contextOf(request), endpoint, items, form);
    return { status: 'ok' };
  });

  app.post('/eventmesh/unsubscribe', EVENTMESH_ROUTE, async (request) => {
    const { topics, endpoint } = subscriptionIn(request);
    return {
      status: 'ok',
      removed: await unsubscribeWebhook(mesh, contextOf(request), endpoint, topics),
    };
  });
};
