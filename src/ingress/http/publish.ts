import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { Mesh } from '../../mesh/index.js';
import {
  type MeshEvent,
  parseBatch,
  parseBinaryEvent,
  parseEvent,
} from '../../model/event/index.js';
import { eventsOfLambda, lambdaEvent } from '../../model/event/kafka.js';
import { parseDocument } from '../../model/json-document.js';
import { sessionOf } from '../pipelining.js';
import { contextOf, type Routes, schemaWithTag } from '../routing.js';
import { batchBody, described, durability, eventBody, status } from '../schemas.js';

const schemaOf = schemaWithTag('Publish');
const querystring = z.object({ topic: z.string(), durability });
const batchAnswer = { 202: status('accepted').extend({ count: z.int(), duplicates: z.int() }) };
const lambdaBody = described<Buffer>({
  ...z.toJSONSchema(lambdaEvent, { io: 'input' }),
  $schema: undefined,
});

type PublishRequest = FastifyRequest<{ Querystring: z.infer<typeof querystring> }>;

/** Some senders repeat attributes as headers beside a structured body, whose type says so. */
export function eventOf(
  { headers, body }: FastifyRequest<{ Body: Buffer }>,
  mesh: Mesh,
): MeshEvent {
  const isBinary =
    headers['ce-specversion'] !== undefined &&
    !/^\s*application\/cloudevents/i.test(headers['content-type'] ?? '');
  return isBinary ? parseBinaryEvent(headers, body, mesh.limits) : parseEvent(body, mesh.limits);
}

export const publishRoutes: Routes = (app, mesh) => {
  /** Resolves to nothing for `durability=local`, which knows no offsets. */
  async function publish(request: PublishRequest, events: MeshEvent[]) {
    const { topic, durability } = request.query;
    const args = [contextOf(request), topic, events, sessionOf(request, mesh)] as const;
    if (durability === 'full') return mesh.publishing.publish(...args);
    return mesh.publishing.publishLocally(...args);
  }

  async function publishAll(request: PublishRequest, events: MeshEvent[]) {
    const duplicates = (await publish(request, events))?.duplicates.length ?? 0;
    return { status: 'accepted', count: events.length, duplicates } as const;
  }

  app.post(
    '/events/publish',
    schemaOf('Publish one event, in structured or binary mode', {
      querystring,
      body: eventBody,
      response: {
        202: status('accepted').extend({
          partition: z.int().optional(),
          offset: z.int().optional(),
          duplicate: z.boolean().optional(),
        }),
      },
    }),
    async (request, reply) => {
      const receipt = await publish(request, [eventOf(request, mesh)]);
      return reply.code(202).send({
        status: 'accepted',
        partition: receipt?.partitions[0],
        offset: receipt?.offsets[0],
        duplicate: receipt && receipt.duplicates.length > 0,
      });
    },
  );

  app.post(
    '/events/publish-batch',
    schemaOf('Publish a JSON array, or JSON Lines, of events', {
      querystring,
      body: batchBody,
      response: batchAnswer,
    }),
    async (request, reply) =>
      reply.code(202).send(await publishAll(request, parseBatch(request.body, mesh.limits))),
  );

  app.post(
    '/events/kafka',
    schemaOf('Publish each record of an event that AWS Lambda got from Kafka', {
      querystring,
      body: lambdaBody,
      response: batchAnswer,
    }),
    async (request, reply) => {
      const events = eventsOfLambda(parseDocument(request.body, 'the body'), mesh.limits);
      return reply.code(202).send(await publishAll(request, events));
    },
  );
};
