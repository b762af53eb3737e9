import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import type { Mesh } from '../../mesh/index.js';
import type { MeshEvent } from '../../model/event/index.js';
import { jsonArray } from '../json.js';
import { withReservation } from '../large-bodies.js';
import { sessionOf } from '../pipelining.js';
import { contextOf, type Routes, schemaWithTag } from '../routing.js';
import { cloudEvent, eventBody, queryInteger, status } from '../schemas.js';
import { pollQuery } from './consume.js';
import { answerLitePoll } from './lite-response.js';
import { eventOf } from './publish.js';

const schemaOf = schemaWithTag('Lite topics');

export const liteQuery = z.object({ topic: z.string(), lite: z.string() });
export const litePollQuery = liteQuery.extend({
  ...pollQuery,
  after: z
    .string()
    .max(64)
    .optional()
    .describe('Confirms the last response: its header Actormesh-After, or 0 for the first poll.'),
});

export async function publishLite(
  reply: FastifyReply,
  mesh: Mesh,
  name: z.infer<typeof liteQuery>,
  parse: () => MeshEvent,
  options?: { keepRepeats: boolean },
) {
  const { request } = reply;
  const session = sessionOf(request, mesh);
  const given = { bodyBytes: (request.body as Buffer).length, parse: () => [parse()] };
  await withReservation(request, (reservation) =>
    mesh.publishing.publishLite(contextOf(request), name, given, {
      ...options,
      session,
      reservation,
    }),
  );
  void reply.code(202);
  return { status: 'accepted' } as const;
}

export const litePublishRoutes: Routes = (app, mesh) => {
  app.post(
    '/events/lite/create',
    schemaOf('Check a name. A lite topic needs no creating, and is always one ordered queue', {
      querystring: liteQuery.extend({ queueCount: queryInteger(1).optional() }),
      response: { 200: status('created') },
    }),
    async (request) => {
      await mesh.publishing.checkLite(contextOf(request), request.query);
      return { status: 'created' } as const;
    },
  );

  app.post(
    '/events/lite/publish',
    schemaOf('Publish one event to a lite topic', {
      querystring: liteQuery,
      body: eventBody,
      response: { 202: status('accepted') },
    }),
    (request, reply) => publishLite(reply, mesh, request.query, () => eventOf(request, mesh)),
  );
};

export const litePollRoutes: Routes = (app, mesh) => {
  app.get(
    '/events/lite/poll',
    schemaOf('Take events off a lite topic', {
      querystring: litePollQuery,
      response: { 200: z.array(cloudEvent) },
    }),
    (request, reply) =>
      answerLitePoll(reply, mesh, request.query, (events) =>
        jsonArray(events.map((json) => [json])),
      ),
  );
};
