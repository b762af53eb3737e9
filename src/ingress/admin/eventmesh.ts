import { z } from 'zod';
import { attributesOf } from '../../model/event/index.js';
import { adminSchema, contextOf, type Routes } from '../routing.js';
import { queryInteger } from '../schemas.js';

// The admin routes that are there for EventMesh's tools, in its own forms.

const DEAD_LETTERS_MAX = 1000;
const deadLetterQuery = z.object({ topic: z.string(), max: queryInteger(1).prefault(100) });

export const eventMeshRoutes: Routes = (app, mesh) => {
  app.get(
    '/admin/metrics',
    adminSchema("This node's counts, as EventMesh gives them", {
      response: { 200: z.record(z.string(), z.unknown()) },
    }),
    (request) => mesh.monitoring.eventMeshCounts(contextOf(request)),
  );

  app.get(
    '/admin/offsets',
    adminSchema('For each `clientId#partition`, how far all is settled', {
      querystring: z.object({ topic: z.string() }),
      response: { 200: z.record(z.string(), z.int()) },
    }),
    async (request) => {
      const offsets = await mesh.clients.offsets(contextOf(request), request.query.topic);
      return Object.fromEntries(
        offsets.map(({ clientId, partition, offset }) => [`${clientId}#${partition}`, offset]),
      );
    },
  );

  app.get(
    '/admin/clients',
    adminSchema('The subscribed clients and their backlogs', {
      querystring: z.object({ topic: z.string().optional() }),
      response: { 200: z.array(z.object({ clientId: z.string(), pending: z.int() })) },
    }),
    (request) => mesh.clients.list(contextOf(request), request.query.topic),
  );

  app.post(
    '/admin/client/reject',
    adminSchema('Take a client off all its subscriptions, and free its id', {
      querystring: z.object({ clientId: z.string() }),
      response: { 200: z.object({ clientId: z.string(), removed: z.int() }) },
    }),
    async (request) => {
      const { clientId } = request.query;
      return { clientId, removed: await mesh.clients.reject(contextOf(request), clientId) };
    },
  );

  app.get(
    '/admin/dlq/browse',
    adminSchema("The event ids of a topic's oldest dead letters", {
      querystring: deadLetterQuery,
      response: { 200: z.array(z.string()) },
    }),
    async (request) => {
      const { topic, max } = request.query;
      const { entries } = await mesh.deadLetters.browse(
        contextOf(request),
        { topic },
        { max: Math.min(max, DEAD_LETTERS_MAX) },
      );
      return entries.map(({ json }) => String(attributesOf(json).id));
    },
  );

  app.post(
    '/admin/dlq/replay',
    adminSchema("Replay a topic's oldest dead letters", {
      querystring: deadLetterQuery,
      response: { 200: z.object({ topic: z.string(), replayed: z.int() }) },
    }),
    async (request) => {
      const { topic, max } = request.query;
      const { resolved } = await mesh.deadLetters.resolve(
        contextOf(request),
        { topic },
        'replay',
        max,
      );
      return { topic, replayed: resolved };
    },
  );
};
