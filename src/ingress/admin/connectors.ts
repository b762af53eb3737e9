import { z } from 'zod';
import {
  CONNECTOR_STATES,
  definitionSchema,
  groupOf,
  sentDefinition,
  statusSchema,
} from '../../model/connectors/definition.js';
import { adminSchema, contextOf, type Routes } from '../routing.js';
import { durationMs, status } from '../schemas.js';

/** The default, since EventMesh's workers send no `expiresInMs`. */
const EXPIRES_IN_MS = 15_000;

const EMPTY_STATUS = {
  ...{ sourcePublished: 0, sinkProcessed: 0, refused: 0, failures: 0, rate: 0 },
  ...{ lag: null, lastError: null, lastErrorAtMs: null },
};

const listed = statusSchema.extend({
  id: z.string(),
  className: z.string(),
  mode: z.string(),
  topic: z.string(),
  clientId: z.string(),
  sinkClass: z.string().nullable(),
  owner: z.string().nullable(),
  origin: z.enum(['api', 'worker']),
  generation: z.int(),
  state: z.enum([...CONNECTOR_STATES, 'unassigned', 'silent']),
});

const boot = z.string().max(64);
const heartbeat = z.object({
  id: z.string(),
  address: z.string().max(1024).default(''),
  boot: boot.default(''),
  expiresInMs: durationMs(100, 1).default(EXPIRES_IN_MS),
});
const assignments = z.array(z.object({ definition: definitionSchema, generation: z.int() }));

export const connectorRoutes: Routes = (app, mesh) => {
  app.get(
    '/admin/connectors',
    adminSchema('List the connectors and their status', { response: { 200: z.array(listed) } }),
    async (request) =>
      (await mesh.connectors.list(contextOf(request))).map((summary) => {
        const { definition, origin, generation, owner, status, isSilent } = summary;
        const { id, className, mode, topic, sinkClass = null } = definition;
        const unreported = owner === null ? ('unassigned' as const) : ('starting' as const);
        return {
          ...{ id, className, mode, topic, clientId: groupOf(definition), sinkClass },
          ...{ owner, origin, generation },
          ...(status ?? { state: unreported, ...EMPTY_STATUS }),
          ...(isSilent && { state: 'silent' as const, rate: 0 }),
        };
      }),
  );

  app.post(
    '/admin/connectors',
    adminSchema('Define a connector, for a worker to run', {
      body: sentDefinition,
      response: { 200: status('created') },
    }),
    async (request) => {
      const definition = { ...request.body, generation: undefined };
      await mesh.connectors.create(contextOf(request), definition);
      return { status: 'created' } as const;
    },
  );

  app.delete(
    '/admin/connectors',
    adminSchema('Delete a connector, and keep its offset', {
      querystring: z.object({ id: z.string() }),
      response: { 200: z.union([status('deleted'), z.object({ error: z.literal('not found') })]) },
    }),
    async (request) =>
      (await mesh.connectors.remove(contextOf(request), request.query.id))
        ? ({ status: 'deleted' } as const)
        : ({ error: 'not found' } as const),
  );

  app.get(
    '/admin/connector-workers',
    adminSchema('List the live workers', {
      response: { 200: z.array(z.object({ id: z.string(), address: z.string() })) },
    }),
    async (request) =>
      (await mesh.connectorWorkers.list(contextOf(request))).map(({ id, address }) => ({
        id,
        address,
      })),
  );

  for (const [kind, answer] of [
    ['register', 'registered'],
    ['heartbeat', 'ok'],
  ] as const) {
    app.post(
      `/admin/connector-workers/${kind}`,
      adminSchema("Send a worker's heartbeat, and get its assignments", {
        body: heartbeat,
        response: { 200: z.object({ status: z.string(), assignments }) },
      }),
      async (request) => ({
        status: answer,
        assignments: await mesh.connectorWorkers.heartbeat(contextOf(request), request.body, kind),
      }),
    );
  }

  app.post(
    '/admin/connector-workers/leave',
    adminSchema("Give a worker's connectors to the others", {
      body: z.object({ id: z.string(), boot: boot.optional() }),
      response: { 200: status('left') },
    }),
    async (request) => {
      await mesh.connectorWorkers.leave(contextOf(request), request.body.id, request.body.boot);
      return { status: 'left' } as const;
    },
  );
};
