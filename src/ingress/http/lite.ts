import { z } from 'zod';
import { jsonArray } from '../json.js';
import { sessionOf } from '../pipelining.js';
import { contextOf, type Routes } from '../routing.js';
import { cloudEvent, eventBody, queryInteger, status } from '../schemas.js';
import { pollQuery } from './consume.js';
import { answerLitePoll } from './lite-response.js';
import { eventOf } from './publish.js';

const tags = ['Lite topics'];

export const liteQuery = z.object({ topic: z.string(), lite: z.string() });
export const litePollQuery = liteQuery.extend({
  ...pollQuery,
  after: z
    .string()
    .max(64)
    .optional()
    .describe('Confirms the last response: its header Actormesh-After, or 0 for the first poll.'),
});

export const litePublishRoutes: Routes = (app, mesh) => {
  app.post(
    '/events/lite/create',
    {
      schema: {
        tags,
        summary: 'Check a name. A lite topic needs no creating, and is always one ordered queue',
        querystring: liteQuery.extend({ queueCount: queryInteger(1).optional() }),
        response: { 200: status('created') },
      },
    },
    async (request) => {
      await mesh.publishing.checkLite(contextOf(request), request.query);
      return { status: 'created' } as const;
    },
  );

  app.post(
    '/events/lite/publish',
    {
      schema: {
        tags,
        summary: 'Publish one event to a lite topic',
        querystring: liteQuery,
        body: eventBody,
        response: { 202: status('accepted') },
      },
    },
    async (request, reply) => {
      const options = { session: sessionOf(request, mesh) };
      await mesh.publishing.publishLite(
        contextOf(request),
        request.query,
        [eventOf(request, mesh)],
        options,
      );
      return reply.code(202).send({ status: 'accepted' });
    },
  );
};

export const litePollRoutes: Routes = (app, mesh) => {
  app.get(
    '/events/lite/poll',
    {
      schema: {
        tags,
        summary: 'Take events off a lite topic',
        querystring: litePollQuery,
        response: { 200: z.array(cloudEvent) },
      },
    },
    (request, reply) =>
      answerLitePoll(reply, mesh, request.query, (events) =>
        jsonArray(events.map((json) => [json])),
      ),
  );
};
