import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { Mesh } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import {
  type MeshEvent,
  parseBatch,
  parseBinaryEvent,
  parseEvent,
  splitMembers,
} from '../../model/event/index.js';
import { validate } from '../../model/validate.js';
import { contextOf, hangUpOf, type Routes, sendJson, sessionOf } from '../routing.js';
import {
  batchBody,
  cloudEvent,
  durability,
  eventBody,
  queryInteger,
  replyBody,
  status,
  text,
} from '../schemas.js';
import { parseJson } from '../wire.js';

const REQUEST_TIMEOUT_MS_MAX = 3_600_000;
const tags = ['Publish'];
const querystring = z.object({ topic: z.string(), durability });
const correlation = z.object({ correlationId: text });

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
  async function publish(
    request: FastifyRequest<{ Querystring: z.infer<typeof querystring> }>,
    events: MeshEvent[],
  ) {
    const args = [
      contextOf(request),
      request.query.topic,
      events,
      sessionOf(request, mesh),
    ] as const;
    if (request.query.durability === 'full') return mesh.publishing.publish(...args);
    await mesh.publishing.publishLocally(...args);
    return undefined;
  }

  app.post(
    '/events/publish',
    {
      schema: {
        tags,
        summary: 'Publish one event, in structured or binary mode',
        querystring,
        body: eventBody,
        response: {
          202: status('accepted').extend({
            partition: z.int().optional(),
            offset: z.int().optional(),
            duplicate: z.boolean().optional(),
          }),
        },
      },
    },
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
    {
      schema: {
        tags,
        summary: 'Publish a JSON array, or JSON Lines, of events',
        querystring,
        body: batchBody,
        response: { 202: status('accepted').extend({ count: z.int(), duplicates: z.int() }) },
      },
    },
    async (request, reply) => {
      const events = parseBatch(request.body, mesh.limits);
      const duplicates = (await publish(request, events))?.duplicates.length ?? 0;
      return reply.code(202).send({ status: 'accepted', count: events.length, duplicates });
    },
  );

  app.post(
    '/events/request',
    {
      schema: {
        tags,
        summary: 'Publish an event and wait for its reply',
        querystring: z.object({
          topic: z.string(),
          timeoutMs: queryInteger(1, REQUEST_TIMEOUT_MS_MAX).default(30_000),
        }),
        body: eventBody,
        response: { 200: { content: { 'application/cloudevents+json': { schema: cloudEvent } } } },
      },
    },
    async (request, reply) => {
      const { topic, timeoutMs } = request.query;
      const options = { timeoutMs, session: sessionOf(request, mesh), signal: hangUpOf(reply) };
      const json = await mesh.requesting.request(
        contextOf(request),
        topic,
        eventOf(request, mesh),
        options,
      );
      return sendJson(reply, [json], 'application/cloudevents+json');
    },
  );

  app.post(
    '/events/reply',
    {
      schema: {
        tags,
        summary: 'Answer a request',
        body: replyBody,
        response: { 200: status('ok') },
      },
    },
    async (request) => {
      const members = splitMembers(request.body, mesh.limits);
      const id = members.get('correlationId');
      const fields = { correlationId: id && parseJson(id, 'correlationId') };
      const { correlationId } = validate(correlation, fields, 'field', 'INVALID_REQUEST');
      const event = members.get('event');
      if (!event) throw new MeshError('INVALID_REQUEST', "missing field 'event'");
      await mesh.requesting.reply(
        contextOf(request),
        correlationId,
        parseEvent(event, mesh.limits),
      );
      return { status: 'ok' } as const;
    },
  );
};
