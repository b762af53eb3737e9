import { randomUUID } from 'node:crypto';
import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { asBuffer } from '../../../lib/json/text.js';
import { MeshError } from '../../../model/errors.js';
import { type EventLimits, splitValues } from '../../../model/event/index.js';
import { type AddressedEvent, eventOfMessage } from '../../../model/eventmesh/message.js';
import { validFields } from '../../../model/validate.js';
import { parseObject } from '../../json.js';
import { contextOf, type Routes } from '../../routing.js';
import { itemsSchema, topicNames } from '../common/items.js';
import { subscribeWebhook, unsubscribeWebhook } from '../common/webhooks.js';
import { senderOf } from './forms.js';
import { withPublisher } from './publishers.js';
import { answer, FAILED, withRetCodes } from './ret-codes.js';

/** The event holds the request's headers, but for these. */
const SECRET_HEADERS = new Set([
  'authorization',
  'proxy-authorization',
  'cookie',
  'passwd',
  'token',
]);

const endpoint = z.object({ url: z.string(), consumerGroup: z.string() });
const subscription = endpoint.extend({ topic: itemsSchema });
const unsubscription = endpoint.extend({ topic: topicNames });

export const bodyOf = <T>(schema: z.ZodType<T>, { body }: FastifyRequest): T =>
  validFields(schema, parseObject(body as Buffer, 'the body'));

function eventOfRequest(request: FastifyRequest, limits: EventLimits): AddressedEvent {
  const { headers, method, url } = request;
  const topic = (request.params as { '*': string })['*'];
  if (topic === 'batch')
    throw new MeshError('NOT_SUPPORTED', 'send a batch to /events/publish-batch');
  parseObject(request.body as Buffer, 'the body');
  // The body goes in as text, so that its numbers stay as they were written.
  const body = asBuffer(splitValues(request.body as Buffer, limits)[0] as Uint8Array).toString();
  const shown = Object.entries(headers).filter(([name]) => !SECRET_HEADERS.has(name));
  const rest = JSON.stringify({
    headers: Object.fromEntries(shown),
    path: url.split('?', 1)[0],
    method,
  });
  const defaults = {
    id: randomUUID(),
    source: `source:${headers.source?.toString() ?? '/'}`,
    type: headers.type?.toString() ?? 'http_request',
    datacontenttype: 'application/json',
  };
  const attributes = { ...senderOf(headers), protocoltype: 'http', protocoldesc: 'http' };
  return eventOfMessage(
    { topic, content: `${rest.slice(0, -1)},"body":${body}}`, attributes, defaults },
    limits,
  );
}

export const pathRoutes: Routes = (app, mesh) => {
  app.post(
    '/eventmesh/publish/*',
    withRetCodes(() => FAILED.publish),
    async (request) => {
      const event = eventOfRequest(request, mesh.limits);
      await withPublisher(mesh, request, (publisher) => publisher.publish(event));
      return answer();
    },
  );

  app.post(
    '/eventmesh/subscribe/local',
    withRetCodes(() => FAILED.subscribe),
    async (request) => {
      const { url, consumerGroup: group, topic } = bodyOf(subscription, request);
      await subscribeWebhook(mesh, contextOf(request), { group, url }, topic);
      return answer();
    },
  );

  app.post(
    '/eventmesh/unsubscribe/local',
    withRetCodes(() => FAILED.unsubscribe),
    async (request) => {
      const { url, consumerGroup: group, topic } = bodyOf(unsubscription, request);
      await unsubscribeWebhook(mesh, contextOf(request), { group, url }, topic);
      return answer();
    },
  );
};
