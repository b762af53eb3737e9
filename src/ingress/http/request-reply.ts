import { z } from 'zod';
import { unshared } from '../../lib/bytes.js';
import { MeshError } from '../../model/errors.js';
import { parseEvent, splitMembers } from '../../model/event/index.js';
import { validFields } from '../../model/validate.js';
import { parseJson } from '../json.js';
import { withReservation } from '../large-bodies.js';
import { contextOf, hangUpOf, type Routes, schemaWithTag, sendJson } from '../routing.js';
import { cloudEvent, eventBody, queryInteger, replyBody, status, text } from '../schemas.js';
import { eventOf } from './publish.js';

const REQUEST_TIMEOUT_MS_MAX = 3_600_000;
const schemaOf = schemaWithTag('Request-reply');
const correlation = z.object({ correlationId: text });

export const requestReplyRoutes: Routes = (app, mesh) => {
  app.post(
    '/events/request',
    schemaOf('Publish an event and wait for its reply', {
      querystring: z.object({
        topic: z.string(),
        timeoutMs: queryInteger(1, REQUEST_TIMEOUT_MS_MAX).prefault(30_000),
      }),
      body: eventBody,
      response: { 200: { content: { 'application/cloudevents+json': { schema: cloudEvent } } } },
    }),
    async (request, reply) => {
      const { topic, timeoutMs } = request.query;
      const options = { timeoutMs, signal: hangUpOf(request) };
      const event = eventOf(request, mesh);
      const json = await withReservation(request, (reservation) =>
        mesh.publishing.request(contextOf(request), topic, event, { ...options, reservation }),
      );
      return sendJson(reply, [unshared(json)], 'application/cloudevents+json');
    },
  );

  app.post(
    '/events/reply',
    schemaOf('Answer a request', {
      body: replyBody,
      response: { 200: status('ok') },
    }),
    async (request) => {
      const members = splitMembers(request.body, mesh.limits);
      const id = members.get('correlationId');
      const fields = { correlationId: id && parseJson(id, 'correlationId') };
      const { correlationId } = validFields(correlation, fields);
      const event = members.get('event');
      if (!event) throw new MeshError('INVALID_REQUEST', "missing field 'event'");
      await mesh.publishing.reply(
        contextOf(request),
        correlationId,
        parseEvent(event, mesh.limits),
      );
      return { status: 'ok' } as const;
    },
  );
};
