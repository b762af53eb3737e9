import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { DeadLetter } from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import { jsonArray, withEvent } from '../json.js';
import { adminSchema, contextOf, type Routes, sendJson } from '../routing.js';
import { cloudEvent, queryInteger, time } from '../schemas.js';

const PAGE_ENTRIES_MAX = 1000;

const querystring = z.object({
  topic: z.string().meta({ description: 'The topic that the events came from' }),
});
const narrowing = {
  subscriptionId: z.string().optional(),
  from: time.optional(),
  to: time.optional(),
};
const body = z.strictObject({
  entries: z
    .array(z.string())
    .max(10 * PAGE_ENTRIES_MAX)
    .optional(),
  ...narrowing,
  all: z.boolean().optional(),
});

const entry = z.object({
  id: z.string(),
  event: cloudEvent,
  origin: z.object({ topic: z.string(), partition: z.int(), offset: z.int() }),
  subscriptionId: z.string(),
  attempts: z.int(),
  reason: z.string(),
  time: z.string(),
});

function toEntry({ id, json, note }: DeadLetter) {
  const { topic, partition, offset, subscriptionId, attempts, reason, atMs } = note;
  const origin = { topic, partition, offset };
  return withEvent(
    { id, origin, subscriptionId, attempts, reason, time: new Date(atMs).toISOString() },
    json,
  );
}

export type DeadLetterBody = z.infer<typeof entry>;

export const deadLetterRoutes: Routes = (app, mesh) => {
  type Request = FastifyRequest<{
    Querystring: z.infer<typeof querystring>;
    Body: z.infer<typeof body>;
  }>;

  function resolve(request: Request, action: 'replay' | 'discard') {
    const { entries, subscriptionId, from: fromMs, to: toMs, all } = request.body;
    if (
      action === 'discard' &&
      !all &&
      (entries ?? subscriptionId ?? fromMs ?? toMs) === undefined
    ) {
      throw new MeshError(
        'INVALID_REQUEST',
        'say what to discard: entries, subscriptionId, from, to, or all: true',
      );
    }
    const selection = { topic: request.query.topic, entries, subscriptionId, fromMs, toMs };
    return mesh.deadLetters.resolve(contextOf(request), selection, action);
  }

  app.get(
    '/admin/dead-letters',
    adminSchema("A page of a topic's unresolved dead letters", {
      querystring: querystring.extend({
        ...narrowing,
        max: queryInteger(1).prefault(100),
        cursor: z.string().optional().meta({ description: 'The `next` of the page before' }),
      }),
      response: { 200: z.object({ entries: z.array(entry), next: z.string().nullable() }) },
    }),
    async (request, reply) => {
      const { topic, subscriptionId, from: fromMs, to: toMs, max, cursor } = request.query;
      const page = { max: Math.min(max, PAGE_ENTRIES_MAX), start: cursor };
      const { entries, next } = await mesh.deadLetters.browse(
        contextOf(request),
        { topic, subscriptionId, fromMs, toMs },
        page,
      );
      return sendJson(reply, [
        '{"entries":',
        ...jsonArray(entries.map(toEntry)),
        `,"next":${JSON.stringify(next)}}`,
      ]);
    },
  );

  app.post(
    '/admin/dead-letters/replay',
    adminSchema('Give dead letters back to the subscriptions that failed them', {
      querystring,
      body,
      response: { 200: z.object({ topic: z.string(), replayed: z.int(), skipped: z.int() }) },
    }),
    async (request) => {
      const { resolved, skipped } = await resolve(request, 'replay');
      return { topic: request.query.topic, replayed: resolved, skipped };
    },
  );

  app.post(
    '/admin/dead-letters/discard',
    adminSchema('Take dead letters off the list', {
      querystring,
      body,
      response: { 200: z.object({ topic: z.string(), discarded: z.int() }) },
    }),
    async (request) => ({
      topic: request.query.topic,
      discarded: (await resolve(request, 'discard')).resolved,
    }),
  );
};
