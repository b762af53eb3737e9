import type { FastifyRequest } from 'fastify';
import { z } from 'zod';
import { quote } from '../../lib/json/json-error.js';
import type {
  DelayReceipt,
  LocalReceipt,
  Mesh,
  PublishReceipt,
  UnparsedEvents,
} from '../../mesh/index.js';
import { MeshError } from '../../model/errors.js';
import {
  eventsOfBatch,
  type MeshEvent,
  parseBinaryEvent,
  parseEvent,
} from '../../model/event/index.js';
import { eventsOfLambda, lambdaEvent } from '../../model/event/kafka.js';
import { parseDocument } from '../../model/json-document.js';
import { DELAY_MS_MAX, readDelay } from '../../model/schedule.js';
import { withReservation } from '../large-bodies.js';
import { sessionOf } from '../pipelining.js';
import { type App, contextOf, type Routes, schemaWithTag } from '../routing.js';
import { batchBody, described, durability, eventBody, status } from '../schemas.js';

const schemaOf = schemaWithTag('Publish');
const querystring = z.compile(
  z.object({
    topic: z.string(),
    durability,
    // `readDelay` checks these two, so that its errors can quote them.
    deliverAt: z
      .string()
      .optional()
      .meta({ format: 'date-time', description: 'When the events enter the topic' }),
    delayMs: z.string().optional().meta({ type: 'integer', minimum: 0, maximum: DELAY_MS_MAX }),
  }),
);
const accepted = status('accepted').extend({
  deliverAt: z.string().optional().meta({ description: 'Only if it is delayed' }),
});
const batchAnswer = { 202: accepted.extend({ count: z.int(), duplicates: z.int() }) };
const lambdaBody = described<Buffer>({
  ...z.toJSONSchema(lambdaEvent, { io: 'input' }),
  $schema: undefined,
});

type PublishRequest = FastifyRequest<{ Querystring: z.infer<typeof querystring>; Body: Buffer }>;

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

/** The shares of a batch are stored, and so due, a moment apart. None is due before the earliest. */
function deliverAtOf({ deliverAtMs }: DelayReceipt): string | undefined {
  if (deliverAtMs.length === 0) return undefined;
  return new Date(deliverAtMs.reduce((a, b) => Math.min(a, b))).toISOString();
}

const LIKE_A_DELAY = /^(?:delay|deliver.?at)/i;

/** A parameter that is ignored would publish at once what was meant for later. */
export function refuseIgnoredDelays(app: App): void {
  app.addHook('onRoute', (route) => {
    const takesDelay = /^\/events\/(?:publish|kafka)/.test(route.url);
    if (!takesDelay && !/^\/events\/(?:request|lite\/publish)/.test(route.url)) return;
    route.preValidation = [route.preValidation ?? []].flat().concat(({ query }, _reply, done) => {
      for (const name in query as object) {
        const isKnown = name === 'deliverAt' || name === 'delayMs';
        if (isKnown ? takesDelay : !LIKE_A_DELAY.test(name)) continue;
        const problem = takesDelay
          ? 'is neither deliverAt nor delayMs'
          : 'is only for a publish to a topic';
        throw new MeshError('INVALID_REQUEST', `${isKnown ? name : quote(name)} ${problem}`);
      }
      done();
    });
  });
}

export const publishRoutes: Routes = (app, mesh) => {
  function publish(request: PublishRequest, parse: UnparsedEvents['parse']) {
    const { topic, durability } = request.query;
    const given = { bodyBytes: request.body.length, parse };
    const args = [contextOf(request), topic, given, sessionOf(request, mesh)] as const;
    const delay = readDelay(request.query);
    return withReservation<PublishReceipt | LocalReceipt | DelayReceipt>(request, (reservation) => {
      if (delay) return mesh.publishing.publishLater(...args, { reservation, delay });
      return durability === 'full'
        ? mesh.publishing.publish(...args, { reservation })
        : mesh.publishing.publishLocally(...args, { reservation });
    });
  }

  async function publishAll(request: PublishRequest, parse: UnparsedEvents['parse']) {
    const receipt = await publish(request, parse);
    const status = 'accepted' as const;
    if ('count' in receipt) return { status, count: receipt.count, duplicates: 0 };
    const duplicates = receipt.duplicates.length;
    return 'offsets' in receipt
      ? { status, count: receipt.offsets.length, duplicates }
      : { status, count: receipt.deliverAtMs.length, duplicates, deliverAt: deliverAtOf(receipt) };
  }

  app.post(
    '/events/publish',
    schemaOf('Publish one event, in structured or binary mode', {
      querystring,
      body: eventBody,
      response: {
        202: accepted.extend({
          partition: z.int().optional(),
          offset: z.int().optional(),
          duplicate: z.boolean().optional(),
        }),
      },
    }),
    async (request, reply) => {
      const stored = await publish(request, () => [eventOf(request, mesh)]);
      const receipt = 'offsets' in stored ? stored : undefined;
      return reply.code(202).send({
        status: 'accepted',
        partition: receipt?.partitions[0],
        offset: receipt?.offsets[0],
        deliverAt: 'deliverAtMs' in stored ? deliverAtOf(stored) : undefined,
        duplicate: 'count' in stored ? undefined : stored.duplicates.length > 0,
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
      reply
        .code(202)
        .send(await publishAll(request, () => eventsOfBatch(request.body, mesh.limits))),
  );

  app.post(
    '/events/kafka',
    schemaOf('Publish each record of an event that AWS Lambda got from Kafka', {
      querystring,
      body: lambdaBody,
      response: batchAnswer,
    }),
    async (request, reply) => {
      const parse = () => eventsOfLambda(parseDocument(request.body, 'the body'), mesh.limits);
      return reply.code(202).send(await publishAll(request, parse));
    },
  );
};
